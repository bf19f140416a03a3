// Sums of products of two tensors, in floats and in integers. Convolutions and matrix products
// differ only in how they index their operands, so their quantised forms are written once, here.
#pragma once

#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

struct Contraction {
  struct Side {
    // The element that is multiplied for the result at `at` and the term `k`.
    std::function<Indices(const Indices& at, const Indices& k)> element;
    // Whether that may lie outside the operand, where it counts as zero.
    bool padded = false;
    // An axis of the operand that is not summed over, and the axis of the result that it becomes:
    // rows, columns or output channels. Scales and zero points may vary along it.
    std::optional<int> free_axis;
    std::optional<int> result_axis;
  };

  Shape shape;  // Of the result.
  Shape terms;  // The extents that are summed over.
  Side left;
  Side right;
};

// The sum, in Computed(left.type). If both operands are dequantised it is taken over their
// integers, without wrapping, and scaled afterwards. The body refers to `contraction`.
Body Contract(Node& node, const Contraction& contraction, const Tensor& left, const Tensor& right);

// MatMulInteger and ConvInteger, whose inputs are the two operands and then their zero points.
absl::Status ImportIntegerContraction(Node& node, const Contraction& contraction);

// QLinearMatMul and QLinearConv, whose inputs are the values, scale and zero point of each operand,
// the scale and zero point of the result, and perhaps a bias.
absl::Status ImportQLinearContraction(Node& node, const Contraction& contraction);

// Rounds `scaled`, moves it by the zero point and saturates it to `type`.
Expr Quantize(Type type, const Expr& scaled, const std::optional<Expr>& zero_point);

// Limits the test data for `scale` to values that are typical of a quantisation scale.
void MarkScale(Node& node, const Tensor& scale);

}  // namespace whet::importer
