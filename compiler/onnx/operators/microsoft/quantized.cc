// Operators on scaled integers. Most are a float operator between DequantizeLinear and
// QuantizeLinear, which is the form in which products are recognised and run in integers.
#include <array>
#include <utility>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/microsoft/parts.h"
#include "compiler/onnx/operators/recurrent.h"

namespace whet::importer::microsoft {
namespace {

using Transform = std::function<absl::StatusOr<Tensor>(const Tensor&)>;

absl::Status CheckOneScale(const Node& node, int position) {
  for (const int i : {position, position + 1}) {
    if (node.has_input(i) && !IsSingle(node.input(i))) {
      return BadInput(Quoted(node.input(i).name), " must have one element");
    }
  }
  return absl::OkStatus();
}

// Input `position` as floats. Its scale and its zero point follow it.
absl::StatusOr<Tensor> Dequantized(Node& node, int position) {
  WHET_RETURN_IF_ERROR(CheckOneScale(node, position + 1));
  return Apply(node, "DequantizeLinear",
               {OptionalInput(node, position), OptionalInput(node, position + 1),
                OptionalInput(node, position + 2)});
}

// Sets the result to `x`, quantised by the scale at `position` and the zero point after it. Without
// a zero point, the result has the type of the first input.
absl::Status DeliverQuantized(Node& node, const absl::StatusOr<Tensor>& x, int position) {
  WHET_RETURN_IF_ERROR(x.status());
  WHET_RETURN_IF_ERROR(CheckOneScale(node, position));
  const Tensor zero_point = node.has_input(position + 1) ? node.input(position + 1)
                                                         : ScalarOf(node, node.input(0).type, 0);
  return Deliver(node,
                 Apply(node, "QuantizeLinear", {*x, OptionalInput(node, position), zero_point}));
}

// For the operators with one operand.
absl::Status Requantize(Node& node, const Transform& transform) {
  WHET_ASSIGN_OR_RETURN(const Tensor x, Dequantized(node, 0));
  return DeliverQuantized(node, transform(x), 3);
}

// Applies `transform`, which takes channels first, to `x`, which may have them last.
absl::StatusOr<Tensor> WithChannelsFirst(Node& node, const Tensor& x, bool channels_last,
                                         const Transform& transform) {
  if (!channels_last) return transform(x);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  std::vector<int64_t> there = {0, Rank(x) - 1};
  std::vector<int64_t> back = {0};
  for (int axis = 1; axis + 1 < Rank(x); ++axis) {
    there.push_back(axis);
    back.push_back(axis + 1);
  }
  back.push_back(1);
  WHET_ASSIGN_OR_RETURN(Tensor moved, Apply(node, "Transpose", {x}, {{"perm", there}}));
  WHET_ASSIGN_OR_RETURN(moved, transform(moved));
  return Apply(node, "Transpose", {moved}, {{"perm", back}});
}

Transform Applying(Node& node, std::string_view op, Attributes attributes = {}) {
  return [&node, op, attributes = std::move(attributes)](const Tensor& x) {
    return Apply(node, op, {x}, attributes);
  };
}

absl::Status QLinearPool(Node& node, const Transform& pool) {
  return Requantize(node, [&](const Tensor& x) {
    return WithChannelsFirst(node, x, node.Flag("channels_last"), pool);
  });
}

absl::Status ImportQLinearAveragePool(Node& node) {
  return QLinearPool(
      node, Applying(node, "AveragePool", PassOnWindow(node, {"ceil_mode", "count_include_pad"})));
}

absl::Status ImportQLinearGlobalPool(Node& node) {
  return QLinearPool(node, Applying(node, "GlobalAveragePool"));
}

absl::Status ImportQLinearLeakyRelu(Node& node) {
  return Requantize(node, Applying(node, "LeakyRelu", PassOn(node, {"alpha"})));
}

absl::Status ImportQLinearSigmoid(Node& node) {
  return Requantize(node, Applying(node, "Sigmoid"));
}

absl::Status ImportQLinearSoftmax(Node& node) {
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(node.input(0)), -1));
  // The attribute is the opset of the Softmax that this stands for.
  if (node.Int("opset", 13) >= 13) {
    return Requantize(node, Applying(node, "Softmax", {{"axis", int64_t{axis}}}));
  }
  return Requantize(node, [&](const Tensor& x) { return SoftmaxFrom(node, x, axis); });
}

absl::Status ImportQLinearReduceMean(Node& node) {
  const auto axes = node.Find<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>());
  WHET_RETURN_IF_ERROR(NormalizeAxes({axes.begin(), axes.end()}, Rank(node.input(0))).status());
  return Requantize(node, [&](const Tensor& x) {
    Inputs inputs = {x};
    if (!axes.empty()) inputs.emplace_back(IntegerList(node, {axes.begin(), axes.end()}));
    return Apply(node, "ReduceMean", inputs, PassOn(node, {"keepdims"}));
  });
}

auto QLinearBinary(std::string_view op) {
  return [op](Node& node) -> absl::Status {
    WHET_ASSIGN_OR_RETURN(const Tensor a, Dequantized(node, 0));
    WHET_ASSIGN_OR_RETURN(const Tensor b, Dequantized(node, 3));
    return DeliverQuantized(node, Apply(node, op, {a, b}), 6);
  };
}

absl::Status ImportQLinearWhere(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor a, Dequantized(node, 1));
  WHET_ASSIGN_OR_RETURN(const Tensor b, Dequantized(node, 4));
  return DeliverQuantized(node, Apply(node, "Where", {node.input(0), a, b}), 7);
}

// The result's scale and zero point come first, and then three inputs for each part.
absl::Status ImportQLinearConcat(Node& node) {
  const auto count = static_cast<int>(node.description().inputs.size());
  if (count < 5 || count % 3 != 2) return BadInput("each part needs a scale and a zero point");
  Inputs parts;
  for (int position = 2; position < count; position += 3) {
    WHET_ASSIGN_OR_RETURN(parts.emplace_back(), Dequantized(node, position));
  }
  return DeliverQuantized(node, Apply(node, "Concat", parts, PassOn(node, {"axis"})), 0);
}

absl::Status ImportQLinearConvInAnyLayout(Node& node) {
  const Transform convolve = [&](const Tensor& x) {
    Inputs inputs = {x};
    for (int position = 1; position <= 8; ++position)
      inputs.push_back(OptionalInput(node, position));
    return Apply(node, "QLinearConv", inputs, PassOnWindow(node, {"group"}));
  };
  return Deliver(node,
                 WithChannelsFirst(node, node.input(0), node.Flag("channels_last"), convolve));
}

absl::Status ImportNhwcMaxPool(Node& node) {
  return Deliver(node,
                 WithChannelsFirst(node, node.input(0), /*channels_last=*/true,
                                   Applying(node, "MaxPool", PassOnWindow(node, {"ceil_mode"}))));
}

// The bias is in the units of the integer sums, so alpha scales it too.
absl::Status ImportQGemm(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor a, Dequantized(node, 0));
  WHET_ASSIGN_OR_RETURN(
      const Tensor b,
      Apply(node, "DequantizeLinear", {node.input(3), node.input(4), OptionalInput(node, 5)},
            {{"axis", int64_t{node.Flag("transB") ? 0 : 1}}}));
  std::optional<Tensor> bias;
  if (node.has_input(6)) {
    WHET_ASSIGN_OR_RETURN(const Tensor unit, Apply(node, "Mul", {node.input(1), node.input(4)}));
    WHET_ASSIGN_OR_RETURN(bias, Apply(node, "CastLike", {node.input(6), unit}));
    WHET_ASSIGN_OR_RETURN(bias, Apply(node, "Mul", {bias, unit}));
  }
  Attributes attributes = PassOn(node, {"alpha", "transA", "transB"});
  attributes["beta"] = node.Real("alpha", 1);
  const absl::StatusOr<Tensor> product = Apply(node, "Gemm", {a, b, bias}, std::move(attributes));
  return node.has_input(7) ? DeliverQuantized(node, product, 7) : Deliver(node, product);
}

absl::StatusOr<ScaledIntegers> QuantizedByItsRange(Node& node, const Tensor& x) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> parts,
                        ApplyForOutputs(node, "DynamicQuantizeLinear", 3, {x}));
  return ScaledIntegers{parts[0], parts[1], parts[2]};
}

absl::Status ImportDynamicQuantizeMatMul(Node& node) {
  WHET_ASSIGN_OR_RETURN(const ScaledIntegers a, QuantizedByItsRange(node, node.input(0)));
  return Deliver(
      node, ScaledIntegerProduct(node, a, {node.input(1), node.input(2), OptionalInput(node, 3)},
                                 OptionalInput(node, 4)));
}

absl::Status ImportMatMulIntegerToFloat(Node& node) {
  return Deliver(node,
                 ScaledIntegerProduct(node, {node.input(0), node.input(2), OptionalInput(node, 4)},
                                      {node.input(1), node.input(3), OptionalInput(node, 5)},
                                      OptionalInput(node, 6)));
}

// The weights are [directions, inputs, gates]. From input 8 on, each of the two has a scale and a
// zero point, for each direction or for each gate too.
absl::Status ImportDynamicQuantizeLstm(Node& node) {
  const std::array weights = {node.input(1), node.input(2)};
  for (const int i : {0, 1}) {
    WHET_RETURN_IF_ERROR(CheckRank(weights[i], 3, 3));
    WHET_ASSIGN_OR_RETURN(
        const Tensor transposed,
        Apply(node, "Transpose", {weights[i]}, {{"perm", std::vector<int64_t>{0, 2, 1}}}));
    node.ReplaceInput(1 + i, transposed);
  }
  return ImportLstmWithProducts(
      node, [&](const Tensor& x, int input, int direction) -> absl::StatusOr<Tensor> {
        Inputs own = {weights[input - 1], OptionalInput(node, 6 + 2 * input),
                      OptionalInput(node, 7 + 2 * input)};
        for (std::optional<Tensor>& part : own) {
          WHET_ASSIGN_OR_RETURN(
              part, Apply(node, "Gather", {part, ScalarOf(node, Type::kI64, direction)}));
        }
        WHET_ASSIGN_OR_RETURN(const ScaledIntegers rows, QuantizedByItsRange(node, x));
        WHET_ASSIGN_OR_RETURN(
            const Tensor sums,
            ScaledIntegerProduct(node, rows, {*own[0], *own[1], own[2]}, std::nullopt));
        return Conform(node, sums, Replace(x.shape, Rank(x) - 1, node.input(input).shape[1]));
      });
}

// These differ from the standard's only in the types that older opsets allow.
auto AsStandard(std::string_view op) {
  return [op](Node& node) {
    return Deliver(node, Apply(node, op, {node.input(0), node.input(1), OptionalInput(node, 2)},
                               PassOn(node, {"axis"})));
  };
}

}  // namespace

std::vector<Operator> QuantizedOperators() {
  return {
      {"com.microsoft.DequantizeLinear", "nf|n", AsStandard("DequantizeLinear")},
      {"com.microsoft.DynamicQuantizeLSTM", "Fqq|FiFFFFqFq", ImportDynamicQuantizeLstm},
      {"com.microsoft.DynamicQuantizeMatMul", "FqF|qF", ImportDynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", "qqFF|qqF", ImportMatMulIntegerToFloat},
      {"com.microsoft.NhwcMaxPool", "n", ImportNhwcMaxPool},
      {"com.microsoft.QGemm", "qFqqF|qiFq", ImportQGemm},
      {"com.microsoft.QLinearAdd", "Qf|QQfQfQ", QLinearBinary("Add")},
      {"com.microsoft.QLinearAveragePool", "Qf|QfQ", ImportQLinearAveragePool},
      {"com.microsoft.QLinearConcat", "fqa*", ImportQLinearConcat},
      {"com.microsoft.QLinearConv", "qfqqfqfq|i", ImportQLinearConvInAnyLayout},
      {"com.microsoft.QLinearGlobalAveragePool", "Qf|QfQ", ImportQLinearGlobalPool},
      {"com.microsoft.QLinearLeakyRelu", "Qf|QfQ", ImportQLinearLeakyRelu},
      {"com.microsoft.QLinearMul", "Qf|QQfQfQ", QLinearBinary("Mul")},
      {"com.microsoft.QLinearReduceMean", "Qf|QfQ", ImportQLinearReduceMean},
      {"com.microsoft.QLinearSigmoid", "Qf|QfQ", ImportQLinearSigmoid},
      {"com.microsoft.QLinearSoftmax", "Qf|QfQ", ImportQLinearSoftmax},
      {"com.microsoft.QLinearWhere", "bQfQQfQfQ", ImportQLinearWhere},
      {"com.microsoft.QuantizeLinear", "nf|n", AsStandard("QuantizeLinear")},
  };
}

}  // namespace whet::importer::microsoft
