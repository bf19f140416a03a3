#include "compiler/onnx/declarations.h"

#include <cerrno>
#include <fstream>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "compiler/onnx/file_proto.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

Declarations::Value DeclaredValueOf(const onnx::ValueInfoProto& proto) {
  Declarations::Value value = {proto.name()};
  const onnx::TypeProto::Tensor& tensor = proto.type().tensor_type();
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED) {
    value.element = absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(tensor.elem_type()));
  }
  if (!tensor.has_shape()) return value;
  std::vector<FileDimension>& shape = value.shape.emplace();
  for (const auto& dimension : tensor.shape().dim()) {
    const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
    shape.push_back(fixed ? FileDimension{.size = dimension.dim_value()}
                          : FileDimension{.name = dimension.dim_param()});
  }
  return value;
}

std::vector<std::string> InitializerNames(const onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const auto& tensor : graph.initializer()) names.push_back(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) names.push_back(sparse.values().name());
  return names;
}

// Tensors lie in graphs, attributes, functions and sparse tensors, at any depth.
void CollectDataLocations(const google::protobuf::Message& message,
                          std::set<std::string>& locations) {
  if (message.GetDescriptor() == onnx::TensorProto::descriptor()) {
    const auto& tensor = static_cast<const onnx::TensorProto&>(message);
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") locations.insert(entry.value());
    }
    return;
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      CollectDataLocations(reflection.GetMessage(message, field), locations);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      CollectDataLocations(reflection.GetRepeatedMessage(message, field, i), locations);
    }
  }
}

}  // namespace

absl::StatusOr<Declarations> ReadDeclarations(const std::filesystem::path& path) {
  WHET_ASSIGN_OR_RETURN(const onnx::ModelProto model, ParseFile(path));
  const onnx::GraphProto& graph = model.graph();
  Declarations declared = {.initializers = InitializerNames(graph),
                           .producer_name = model.producer_name(),
                           .domain = model.domain(),
                           .doc = model.doc_string(),
                           .graph_name = graph.name(),
                           .graph_doc = graph.doc_string()};
  if (model.has_model_version()) declared.version = model.model_version();
  for (const auto& entry : model.metadata_props()) declared.properties[entry.key()] = entry.value();

  // Before this version every initializer had to be listed as an input.
  constexpr int64_t kOptionalInputsVersion = 4;
  const absl::flat_hash_set<std::string> constants(declared.initializers.begin(),
                                                   declared.initializers.end());
  for (const auto& input : graph.input()) {
    if (!constants.contains(input.name())) {
      declared.inputs.push_back(DeclaredValueOf(input));
    } else if (model.ir_version() >= kOptionalInputsVersion) {
      declared.optional_inputs.push_back(DeclaredValueOf(input));
    }
  }
  for (const auto& output : graph.output()) declared.outputs.push_back(DeclaredValueOf(output));
  CollectDataLocations(model, declared.data_locations);
  return declared;
}

absl::Status RedeclareAxes(const std::filesystem::path& path,
                           const std::vector<AxisDeclaration>& axes) {
  WHET_ASSIGN_OR_RETURN(onnx::ModelProto model, ParseFile(path));
  const std::vector<std::string> names = InitializerNames(model.graph());
  const absl::flat_hash_set<std::string> constants(names.begin(), names.end());
  std::vector<onnx::ValueInfoProto*> inputs;
  for (auto& input : *model.mutable_graph()->mutable_input()) {
    if (!constants.contains(input.name())) inputs.push_back(&input);
  }
  for (const auto& [input, axis, dimension] : axes) {
    if (input < 0 || input >= std::ssize(inputs) || axis < 0 ||
        axis > inputs[input]->type().tensor_type().shape().dim_size()) {
      return BadInput("input ", input, " has no axis ", axis);
    }
    auto& shape = *inputs[input]->mutable_type()->mutable_tensor_type()->mutable_shape();
    if (axis == shape.dim_size()) shape.add_dim();
    if (dimension.size) {
      shape.mutable_dim(axis)->set_dim_value(*dimension.size);
    } else {
      shape.mutable_dim(axis)->set_dim_param(dimension.name);
    }
  }
  std::ofstream file(path, std::ios::binary);
  const bool written = model.SerializeToOstream(&file);
  file.close();
  if (written && file) return absl::OkStatus();
  return absl::ErrnoToStatus(errno != 0 ? errno : EIO, Cat("cannot write ", path.string()));
}

}  // namespace whet::importer
