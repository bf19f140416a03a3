#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Inlining stops at this many nodes in a stage. That bounds the size of a kernel, and keeps the
// passes linear in the size of the graph.
inline constexpr int kMaxFusedNodes = 160;

// `reader` with the elements of `producers` in place of their reads. Whether that repeats work is
// the caller's concern. Gives nothing if the stage would grow too large, if a reduction would get
// addresses that no split of its loops makes affine, or if its reads could no longer be proved to
// be in range.
std::optional<Stage> TryInline(const Stage& reader, const std::vector<const Stage*>& producers,
                               const SymbolRanges& ranges);

}  // namespace whet
