#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// `reader` with the elements of `producers` in place of their reads. Whether that repeats work is
// the caller's concern. Gives nothing if the stage or an index would grow too large, if a reduction
// would get addresses that no split of its loops makes affine, or if its reads could no longer be
// proved to be in range.
std::optional<Stage> TryInline(const Stage& reader, const std::vector<const Stage*>& producers,
                               const SymbolRanges& ranges);

}  // namespace whet
