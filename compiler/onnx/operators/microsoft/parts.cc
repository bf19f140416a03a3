#include "compiler/onnx/operators/microsoft/parts.h"

#include "compiler/onnx/conditions.h"

namespace whet::importer::microsoft {
namespace {

Tensor InType(Node& node, Type type, const Tensor& x) {
  if (x.type == type) return x;
  return node.Stage(TypeName(type), type, x.shape, [&](const Indices& at) { return Read(x, at); });
}

Tensor InShape(Node& node, const Shape& shape, const Tensor& x) {
  if (x.shape == shape) return x;
  return node.Stage("reshaped", x.type, shape,
                    [&](const Indices& at) { return Read(x, Reshaped(x.shape, shape, at)); });
}

}  // namespace

std::optional<Tensor> OptionalInput(const Node& node, int position) {
  return node.has_input(position) ? std::optional(node.input(position)) : std::nullopt;
}

Attributes PassOn(Node& node, std::initializer_list<std::string> names) {
  const Attributes& all = node.description().attributes;
  Attributes passed;
  for (const std::string& name : names) {
    node.Ignore(name);
    if (const auto found = all.find(name); found != all.end()) passed.insert(*found);
  }
  return passed;
}

Attributes PassOnWindow(Node& node, std::initializer_list<std::string> others) {
  Attributes passed = PassOn(node, {"auto_pad", "dilations", "kernel_shape", "pads", "strides"});
  passed.merge(PassOn(node, others));
  return passed;
}

absl::Status Deliver(Node& node, const absl::StatusOr<Tensor>& result) {
  return result.ok() ? node.Forward(*result) : result.status();
}

absl::StatusOr<Tensor> Plus(Node& node, const Tensor& x, const std::optional<Tensor>& term) {
  if (!term) return x;
  WHET_RETURN_IF_ERROR(CheckRank(*term, 0, Rank(x)));
  WHET_ASSIGN_OR_RETURN(const Tensor fitted, BroadcastTo(node, *term, x.shape));
  return Apply(node, "Add", {x, fitted});
}

absl::StatusOr<Tensor> SoftmaxFrom(Node& node, const Tensor& x, int axis) {
  const Shape rows = Join(Part(x.shape, 0, axis), {ElementCount(Part(x.shape, axis))});
  WHET_ASSIGN_OR_RETURN(const Tensor shares, Apply(node, "Softmax", {InShape(node, rows, x)}));
  return InShape(node, x.shape, shares);
}

absl::StatusOr<Tensor> ScaledIntegerProduct(Node& node, const ScaledIntegers& a,
                                            const ScaledIntegers& b,
                                            const std::optional<Tensor>& bias) {
  const Type type = Computed(b.scale.type);
  WHET_ASSIGN_OR_RETURN(const Tensor sums, Apply(node, "MatMulInteger",
                                                 {a.values, b.values, a.zero_point, b.zero_point}));
  WHET_ASSIGN_OR_RETURN(
      Tensor scale, Apply(node, "Mul", {InType(node, type, a.scale), InType(node, type, b.scale)}));
  WHET_ASSIGN_OR_RETURN(scale, BroadcastTo(node, scale, sums.shape));
  WHET_ASSIGN_OR_RETURN(const Tensor scaled, Apply(node, "Mul", {InType(node, type, sums), scale}));
  return Plus(node, InType(node, b.scale.type, scaled), bias);
}

}  // namespace whet::importer::microsoft

namespace whet::importer {

std::vector<Operator> MicrosoftOperators() {
  std::vector<Operator> all;
  for (const auto part :
       {microsoft::FusionOperators, microsoft::MultiHeadOperators, microsoft::NormOperators,
        microsoft::PackedOperators, microsoft::QuantizedOperators}) {
    for (const Operator& op : part()) all.push_back(op);
  }
  return all;
}

}  // namespace whet::importer
