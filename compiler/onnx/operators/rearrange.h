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

Tensor RearrangedStage(Node& node, std::string_view role, const Tensor& x, const Shape& shape,
                       const Rearrangement& element);

}  // namespace whet::importer
