// Questions about extents, and rewrites of them, that need to know what their symbols stand for.
#pragma once

#include <set>
#include <string>

#include "compiler/ir/model.h"
#include "compiler/onnx/builder.h"

namespace whet::importer {

std::set<std::string> SymbolsIn(const Extent& extent);

// An equal extent without the minima, maxima and divisions whose outcome the ranges decide.
Extent SimplifyExtent(const Extent& extent, const SymbolRanges& ranges);

// 0 where the two are equal, and negative elsewhere.
Extent SlackOfEquality(const Extent& a, const Extent& b, const SymbolRanges& ranges);

bool IsAlwaysOne(const Extent& extent, const SymbolRanges& ranges);

int CountParts(const Extent& extent);

// `extent`, or a symbol that stands for it if it has many parts. A chain of layers would otherwise
// nest each extent in the next, beyond what can be proved. REQUIRES: `extent` is never negative.
Extent Abbreviated(Builder& builder, const Extent& extent, const std::string& name);

}  // namespace whet::importer
