// Matrix products.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/operators/contraction.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/sizes/fit_input.h"

namespace whet::importer {
namespace {

Shape StackOf(const Tensor& matrices) {
  return Part(matrices.shape, 0, std::max(Rank(matrices) - 2, 0));
}

// Gives input 0 and the one at `position` one extent on the axes that are summed over.
absl::Status FitInnerAxes(Node& node, int left_axis, int position, int right_axis) {
  const Shape& a = node.input(0).shape;
  const Shape& b = node.input(position).shape;
  WHET_ASSIGN_OR_RETURN(const Extent inner,
                        Agree(node, a[left_axis], b[right_axis], "the inner dimensions"));
  WHET_RETURN_IF_ERROR(ConformInput(node, 0, Replace(a, left_axis, inner)));
  return ConformInput(node, position, Replace(b, right_axis, inner));
}

// NumPy's matmul of input 0 and the one at `position`: stacks of matrices broadcast, and a vector
// adds no axis to the result.
absl::StatusOr<Contraction> MatrixProduct(Node& node, int position) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(position);
  WHET_RETURN_IF_ERROR(CheckRank(a, 1));
  WHET_RETURN_IF_ERROR(CheckRank(b, 1));
  WHET_RETURN_IF_ERROR(FitInnerAxes(node, Rank(a) - 1, position, std::max(Rank(b) - 2, 0)));
  Contraction product{.terms = {a.shape.back()}};
  WHET_ASSIGN_OR_RETURN(product.shape, CommonShape(node, StackOf(a), StackOf(b)));
  for (const int operand : {0, position}) {
    const Shape& shape = node.input(operand).shape;
    if (shape.size() <= 2) continue;
    const Shape matrix = Part(shape, static_cast<int>(shape.size()) - 2);
    WHET_RETURN_IF_ERROR(BroadcastInput(node, operand, Join(product.shape, matrix)));
  }
  const Shape a_stack = StackOf(a);
  const Shape b_stack = StackOf(b);
  const auto stacked = static_cast<int>(product.shape.size());
  const auto add_axis = [&](Contraction::Side& side, const Tensor& operand, int axis) {
    side.free_axis = axis;
    side.result_axis = static_cast<int>(product.shape.size());
    product.shape.push_back(operand.shape[axis]);
  };
  if (Rank(a) > 1) add_axis(product.left, a, Rank(a) - 2);
  if (Rank(b) > 1) add_axis(product.right, b, Rank(b) - 1);
  product.left.element = [=, row = product.left.result_axis](const Indices& at, const Indices& k) {
    return row ? Join(Aligned(a_stack, Part(at, 0, stacked)), {at[*row], k[0]}) : k;
  };
  product.right.element = [=, column = product.right.result_axis](const Indices& at,
                                                                  const Indices& k) {
    return column ? Join(Aligned(b_stack, Part(at, 0, stacked)), {k[0], at[*column]}) : k;
  };
  return product;
}

absl::Status ImportMatMul(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(node, 1));
  const Tensor& a = node.input(0);
  return node.Result(a.type, product.shape, Contract(node, product, a, node.input(1)));
}

absl::Status ImportMatMulInteger(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(node, 1));
  return ImportIntegerContraction(node, product);
}

absl::Status ImportQLinearMatMul(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(node, 3));
  return ImportQLinearContraction(node, product);
}

// A matrix whose axis `free` becomes axis `result` of the product.
Contraction::Side MatrixSide(int free, int result) {
  const auto element = [=](const Indices& at, const Indices& k) {
    return Replace({k[0], k[0]}, free, at[result]);
  };
  return {.element = element, .free_axis = free, .result_axis = result};
}

absl::Status ImportGemm(Node& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(a, 2, 2));
  WHET_RETURN_IF_ERROR(CheckRank(b, 2, 2));
  const int rows = node.Flag("transA") ? 1 : 0;
  const int columns = node.Flag("transB") ? 0 : 1;
  const double alpha = node.Real("alpha", 1);
  const double beta = node.Real("beta", 1);
  if (!IsFloat(a.type) && (alpha != std::floor(alpha) || beta != std::floor(beta))) {
    return BadInput("alpha and beta must be whole numbers for ", TypeName(a.type));
  }
  WHET_RETURN_IF_ERROR(FitInnerAxes(node, 1 - rows, 1, 1 - columns));
  const Contraction product{.shape = {a.shape[rows], b.shape[columns]},
                            .terms = {a.shape[1 - rows]},
                            .left = MatrixSide(rows, 0),
                            .right = MatrixSide(columns, 1)};
  if (node.has_input(2)) WHET_RETURN_IF_ERROR(BroadcastInput(node, 2, product.shape));
  const Body sum = Contract(node, product, a, b);
  const auto times = [](const Expr& value, double factor) {
    return factor == 1 ? value : value * Like(value, factor);
  };
  return node.Result(a.type, product.shape, [&](const Indices& at) {
    const Expr scaled = times(sum(at), alpha);
    return node.has_input(2) && beta != 0 ? scaled + times(Load(node.input(2), at), beta) : scaled;
  });
}

}  // namespace

std::vector<Operator> MatMulOperators() {
  return {
      {"Gemm", "NN|N", ImportGemm},
      {"MatMul", "NN", ImportMatMul},
      {"MatMulInteger", "qq|qq", ImportMatMulInteger},
      {"QLinearMatMul", "qfqqfqfq", ImportQLinearMatMul},
  };
}

}  // namespace whet::importer
