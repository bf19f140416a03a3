// Shape arithmetic. Exporters compute a Reshape's target with ordinary operators, so instead of
// teaching each operator to do that, small stages are evaluated as they are made, with sizes that
// are known only at run time kept as symbols.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet::importer {

// An expression without variables for the element of a tensor, if there is one.
using ElementDefinition =
    std::function<std::optional<Expr>(const Tensor&, const std::vector<Index>& at)>;

// The stage's elements in row-major order, if they are few and can all be worked out. Each is a
// literal, or an expression of symbols that reads no tensor.
std::optional<std::vector<Expr>> FoldStage(const Stage& stage, const ElementDefinition& definition,
                                           const SymbolRanges& ranges);

// The same for one expression without variables.
std::optional<Expr> FoldElement(const Expr& element, const ElementDefinition& definition,
                                const SymbolRanges& ranges);

// A known element as an extent, if it is a whole number. Large ones saturate at Index::kLimit.
std::optional<Extent> AsExtent(const Expr& element);

// `extent * factor` rounded down, if the factor is a simple enough fraction to make that exact.
std::optional<Extent> ScaleExtent(const Extent& extent, double factor);

}  // namespace whet::importer
