#include "compiler/onnx/compose.h"

#include <utility>

#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

constexpr int64_t kComposedOpset = 23;

}  // namespace

absl::StatusOr<Inputs> ImportNode(const FileNode& description, int64_t opset, const Inputs& inputs,
                                  Builder& builder) {
  const Operator* op = FindOperator(description);
  WHET_CHECK(op != nullptr, description.op, " is not an operator");
  Inputs used;
  for (const std::optional<Tensor>& input : inputs) {
    std::optional<Tensor> tensor;
    if (input) {
      WHET_ASSIGN_OR_RETURN(tensor, builder.Capture(builder.Use(*input, used)));
    }
    used.push_back(std::move(tensor));
  }
  WHET_RETURN_IF_ERROR(CheckSignature(*op, used));
  Node node(description, opset, std::move(used), builder);
  return node.Finish(op->import(node));
}

absl::StatusOr<Tensor> Apply(Node& node, std::string_view op, const Inputs& inputs,
                             Attributes attributes) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                        ApplyForOutputs(node, op, 1, inputs, std::move(attributes)));
  return outputs[0];
}

absl::StatusOr<std::vector<Tensor>> ApplyForOutputs(Node& node, std::string_view op,
                                                    int output_count, const Inputs& inputs,
                                                    Attributes attributes) {
  // After a failure, the inputs may be placeholders that the builder does not know.
  WHET_RETURN_IF_ERROR(node.failure());
  FileNode part{.name = node.name(), .op = std::string(op), .attributes = std::move(attributes)};
  for (const std::optional<Tensor>& input : inputs) part.inputs.push_back(input ? input->name : "");
  for (int i = 0; i < output_count; ++i) part.outputs.push_back(node.PartName(op));
  WHET_ASSIGN_OR_RETURN(const Inputs results,
                        ImportNode(part, kComposedOpset, inputs, node.builder()));
  std::vector<Tensor> outputs;
  for (const std::optional<Tensor>& result : results) {
    if (result) outputs.push_back(*result);
  }
  return outputs;
}

Tensor IntegerList(Node& node, const Shape& values) {
  return node.Stage("list", Type::kI64, {std::ssize(values)}, [&](const Indices& at) {
    Expr element = Number(Type::kI64, values.back());
    for (int64_t i = std::ssize(values) - 2; i >= 0; --i) {
      element = When({i - at[0]}, Number(Type::kI64, values[i]), element);
    }
    return element;
  });
}

Tensor ScalarOf(Node& node, Type type, double value) {
  Array array(type, {});
  array.SetReal(0, value);
  return node.builder().AddConstant(node.PartName("scalar"), array, /*learned=*/false);
}

}  // namespace whet::importer
