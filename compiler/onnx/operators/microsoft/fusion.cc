// Float operators that ONNX Runtime has joined with a bias, a transposition or an activation.
#include <algorithm>
#include <numbers>
#include <utility>

#include "compiler/onnx/operators/microsoft/parts.h"

namespace whet::importer::microsoft {
namespace {

// This is the formula that exporters write out, and so has its key. The standard's Gelu is more
// accurate far below 0, and slower.
absl::Status ImportErfGelu(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor sum, Plus(node, node.input(0), OptionalInput(node, 1)));
  return node.Result(sum.type, sum.shape, [&](const Indices& at) {
    const Expr x = Load(sum, at);
    return x * (Unary(Op::kErf, x * Like(x, 1 / std::numbers::sqrt2)) + Like(x, 1)) * Like(x, 0.5);
  });
}

absl::Status ImportFastGelu(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor x, Plus(node, node.input(0), OptionalInput(node, 1)));
  return Deliver(node, Apply(node, "Gelu", {x}, {{"approximate", std::string("tanh")}}));
}

absl::Status ImportQuickGelu(Node& node) {
  return Deliver(node,
                 Apply(node, "Swish", {node.input(0)}, {{"alpha", node.Real("alpha", 1.702F)}}));
}

absl::Status ImportBiasSoftmax(Node& node) {
  node.Ignore("is_inner_broadcast");  // The shapes say as much.
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(node.input(0)), 1));
  WHET_ASSIGN_OR_RETURN(const Tensor x, Plus(node, node.input(0), node.input(1)));
  return Deliver(node, SoftmaxFrom(node, x, axis));
}

absl::StatusOr<Tensor> ActivateConvolution(Node& node, const Tensor& x) {
  const std::string_view op = node.Choice(
      "activation",
      {"Identity", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const auto given =
      node.Find<std::vector<double>>("activation_params").value_or(std::vector<double>());
  const size_t count = op == "Clip" || op == "HardSigmoid" ? 2 : (op == "LeakyRelu" ? 1 : 0);
  if (count > 0 && given.size() != count) {
    return BadInput("activation_params must have ", count, " for ", op, ", not ", given.size());
  }
  if (op == "Clip") {
    return Apply(node, op, {x, ScalarOf(node, x.type, given[0]), ScalarOf(node, x.type, given[1])});
  }
  Attributes attributes;
  for (size_t i = 0; i < count; ++i) attributes[i == 0 ? "alpha" : "beta"] = given[i];
  return Apply(node, op, {x}, std::move(attributes));
}

absl::Status ImportFusedConv(Node& node) {
  WHET_ASSIGN_OR_RETURN(Tensor x,
                        Apply(node, "Conv", {node.input(0), node.input(1), OptionalInput(node, 2)},
                              PassOnWindow(node, {"group"})));
  WHET_ASSIGN_OR_RETURN(x, Plus(node, x, OptionalInput(node, 3)));
  return Deliver(node, ActivateConvolution(node, x));
}

absl::Status ImportFusedGemm(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor x,
                        Apply(node, "Gemm", {node.input(0), node.input(1), OptionalInput(node, 2)},
                              PassOn(node, {"alpha", "beta", "transA", "transB"})));
  const std::string_view op = node.Choice(
      "activation", {"Identity", "Celu", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  Attributes attributes;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    if (const auto value = node.Find<double>(Cat("activation_", name))) attributes[name] = *value;
  }
  return Deliver(node, Apply(node, op, {x}, std::move(attributes)));
}

// transBatch says that the first axis belongs to the matrices, and comes before the last.
absl::StatusOr<Tensor> TransposedOperand(Node& node, int position, std::string_view letter) {
  const Tensor& x = node.input(position);
  const bool batch = node.Flag(Cat("transBatch", letter));
  const bool matrix = node.Flag(Cat("trans", letter));
  if (batch) WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  if (Rank(x) < 2 || (!batch && !matrix)) return x;
  const std::vector<int> axes = AxisRange(0, Rank(x));
  std::vector<int64_t> order(axes.begin(), axes.end());
  if (batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (matrix) std::swap(order[order.size() - 2], order.back());
  return Apply(node, "Transpose", {x}, {{"perm", order}});
}

absl::Status ImportFusedMatMul(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor a, TransposedOperand(node, 0, "A"));
  WHET_ASSIGN_OR_RETURN(const Tensor b, TransposedOperand(node, 1, "B"));
  WHET_ASSIGN_OR_RETURN(const Tensor product, Apply(node, "MatMul", {a, b}));
  const double alpha = node.Real("alpha", 1);
  if (alpha == 1) return node.Forward(product);
  return node.Result(product.type, product.shape, [&](const Indices& at) {
    return Load(product, at) * Literal(Computed(product.type), alpha);
  });
}

}  // namespace

std::vector<Operator> FusionOperators() {
  return {
      {"com.microsoft.BiasGelu", "FF", ImportErfGelu},
      {"com.microsoft.BiasSoftmax", "FF", ImportBiasSoftmax},
      {"com.microsoft.FastGelu", "F|F", ImportFastGelu},
      {"com.microsoft.FusedConv", "FF|FF", ImportFusedConv},
      {"com.microsoft.FusedGemm", "FF|F", ImportFusedGemm},
      {"com.microsoft.FusedMatMul", "FF", ImportFusedMatMul},
      {"com.microsoft.Gelu", "f", ImportErfGelu},
      {"com.microsoft.QuickGelu", "f", ImportQuickGelu},
      {"com.microsoft.TransposeMatMul", "FF", ImportFusedMatMul},
  };
}

}  // namespace whet::importer::microsoft
