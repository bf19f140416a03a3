// Tensors that hold the elements of another in other places, and perhaps zeros. If the source is
// dequantised, its integers are rearranged too, so that a later product can use them.
#pragma once

#include <functional>
#include <string_view>

#include "compiler/onnx/node.h"

namespace whet::importer {

// The element at `at`: a read of `x`, or `zero`. `x` may be the tensor or its integers.
using Rearrangement = std::function<Expr(const Tensor& x, const Indices& at, const Expr& zero)>;

// Sets an output of `node` to its first input, rearranged.
absl::Status RearrangedResult(Node& node, const Shape& shape, const Rearrangement& element,
                              int position = 0);

// From a position in the result to one in the input.
using IndexMap = std::function<Indices(const Indices&)>;

// Whether positions lie inside the input at every size, or only where the conditions hold. Verify
// knows nothing of conditions, so the latter are read under a guard.
enum class Inside : uint8_t { kAlways, kByConditions };

// RearrangedResult for an output without zeros.
absl::Status MovedResult(Node& node, const Shape& shape, const IndexMap& source,
                         Inside inside = Inside::kAlways, int position = 0);

// Whether the index has a divisor that is not a constant, and so may not be positive.
bool DividesBySymbol(const Index& index);

// x[at] under a guard for whatever the ranges do not prove: that `x` is not empty, which `at` may
// need for its divisions, and that `at` is inside it.
Expr GuardedRead(const Node& node, const Tensor& x, const Indices& at, const Expr& zero);

Tensor RearrangedStage(Node& node, std::string_view role, const Tensor& x, const Shape& shape,
                       const Rearrangement& element);

}  // namespace whet::importer
