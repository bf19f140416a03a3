// ONNX Runtime's own operators. Each is imported as the standard operators that it replaced, and
// this is what their files share.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer::microsoft {

// The parts of the table, each in the file of that name.
std::vector<Operator> FusionOperators();
std::vector<Operator> MultiHeadOperators();
std::vector<Operator> NormOperators();
std::vector<Operator> PackedOperators();
std::vector<Operator> QuantizedOperators();

std::optional<Tensor> OptionalInput(const Node& node, int position);

// Those of the attributes that the node has, for a part of it to read.
Attributes PassOn(Node& node, std::initializer_list<std::string> names);
// The same for the attributes of a convolution's or a pool's window, and `others`.
Attributes PassOnWindow(Node& node, std::initializer_list<std::string> others);

// Makes `result` the node's first output.
absl::Status Deliver(Node& node, const absl::StatusOr<Tensor>& result);

// x + term, or `x` if there is no term. Requires that the term broadcasts to the shape of `x`.
absl::StatusOr<Tensor> Plus(Node& node, const Tensor& x, const std::optional<Tensor>& term);

// The softmax over all axes from `axis` on.
absl::StatusOr<Tensor> SoftmaxFrom(Node& node, const Tensor& x, int axis);

struct ScaledIntegers {
  Tensor values;
  Tensor scale;
  std::optional<Tensor> zero_point;
};

// The matrix product, taken in integers and then scaled, plus the bias.
absl::StatusOr<Tensor> ScaledIntegerProduct(Node& node, const ScaledIntegers& a,
                                            const ScaledIntegers& b,
                                            const std::optional<Tensor>& bias);

}  // namespace whet::importer::microsoft
