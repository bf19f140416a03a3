#include "tests/compiler/onnx/onnx_model.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <set>
#include <sstream>

#include "compiler/ir/reference/evaluate_model.h"
#include "compiler/onnx/file.h"
#include "tests/compiler/onnx/in_memory.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

int TypeCode(Type type) {
  int code = 1;
  for (; !importer::ElementType(code).ok() || *importer::ElementType(code) != type; ++code) {
  }
  return code;
}

void Describe(onnx::TensorProto& proto, const std::string& name, Type type, const Ints& shape) {
  proto.set_name(name);
  proto.set_data_type(TypeCode(type));
  for (const int64_t extent : shape) proto.add_dims(extent);
}

void Store(onnx::TensorProto& proto, const std::string& name, const Array& array) {
  Describe(proto, name, array.type(), array.shape());
  proto.set_raw_data(array.data(), array.byte_size());
}

// Protobuf merges messages that follow each other, so a model can be written a piece at a time.
std::string Piece(const std::function<void(onnx::GraphProto&)>& fill) {
  onnx::ModelProto model;
  fill(*model.mutable_graph());
  return model.SerializeAsString();
}

std::string Contents(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

absl::StatusOr<Array> ToArray(onnx::TensorProto tensor) {
  tensor.set_name("t");
  const std::string graph = Piece([&](onnx::GraphProto& g) { *g.add_initializer() = tensor; });
  WHET_ASSIGN_OR_RETURN(const importer::File file, ReadInMemory(OnnxModel().bytes() + graph));
  return file.initializers.at("t");
}

bool DecidesShape(const onnx::NodeProto& node, int position) {
  const std::string& op = node.op_type();
  if (op == "ConstantOfShape" || op == "Range") return true;
  if (op == "Pad") return position % 2 == 1;
  const std::set<std::string> rest_decides = {"CumSum", "Dropout", "Expand",   "Reshape",
                                              "Resize", "Slice",   "Split",    "Squeeze",
                                              "Tile",   "Trilu",   "Unsqueeze"};
  return position > 0 && (op.starts_with("Reduce") || rest_decides.contains(op));
}

}  // namespace

Array ArrayWith(Type type, const Ints& shape, const Values& values) {
  Array array(type, shape);
  WHET_CHECK(array.size() == std::ssize(values), "the values do not fill the shape");
  for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values[i]);
  return array;
}

Array I64(const Ints& values) {
  Array array(Type::kI64, {std::ssize(values)});
  std::ranges::copy(values, array.elements<int64_t>().begin());
  return array;
}

Array Counting(const Ints& shape, Type type) {
  Array array(type, shape);
  for (int64_t i = 0; i < array.size(); ++i) array.SetInteger(i, i);
  return array;
}

Array Noise(Type type, const Ints& shape, int seed) {
  std::mt19937 random(seed);
  Array array(type, shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    if (IsFloat(type)) {
      array.SetReal(i, std::uniform_real_distribution(-1.0, 1.0)(random));
    } else {
      array.SetInteger(i, static_cast<int64_t>(random()));
    }
  }
  return array;
}

Values ValuesOf(const Array& array) {
  Values values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.GetReal(i);
  return values;
}

OnnxModel::OnnxModel(int opset) {
  onnx::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(opset);
  onnx::OperatorSetIdProto& unused = *model.add_opset_import();
  unused.set_domain("com.microsoft");
  unused.set_version(1);
  bytes_ = model.SerializeAsString();
}

OnnxModel& OnnxModel::Input(const std::string& name, Type type, const std::vector<Dim>& shape) {
  bytes_ += Piece([&](onnx::GraphProto& graph) {
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    onnx::TypeProto::Tensor& tensor = *input.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(TypeCode(type));
    onnx::TensorShapeProto& dims = *tensor.mutable_shape();
    for (const Dim& dim : shape) {
      if (const auto* size = std::get_if<int64_t>(&dim)) {
        dims.add_dim()->set_dim_value(*size);
      } else {
        dims.add_dim()->set_dim_param(std::get<std::string>(dim));
      }
    }
  });
  return *this;
}

OnnxModel& OnnxModel::Feed(const std::string& name, const Array& value) {
  fed_.emplace(name, value);
  return Input(name, value.type(), {value.shape().begin(), value.shape().end()});
}

OnnxModel& OnnxModel::Weight(const std::string& name, const Array& value) {
  bytes_ += Piece([&](onnx::GraphProto& graph) { Store(*graph.add_initializer(), name, value); });
  return *this;
}

OnnxModel& OnnxModel::ExternalWeight(const std::string& name, Type type, const Ints& shape,
                                     const std::map<std::string, std::string>& fields) {
  bytes_ += Piece([&](onnx::GraphProto& graph) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    Describe(tensor, name, type, shape);
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : fields) {
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  });
  return *this;
}

OnnxModel& OnnxModel::Node(const std::string& op, const Names& inputs, const Names& outputs,
                           const Attributes& attributes) {
  bytes_ += Piece([&](onnx::GraphProto& graph) {
    onnx::NodeProto& node = *graph.add_node();
    const size_t colon = op.find(':');
    if (colon != std::string::npos) node.set_domain(op.substr(0, colon));
    node.set_op_type(op.substr(colon + 1));
    node.set_name("make_" + outputs[0]);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.mutable_output()->Assign(outputs.begin(), outputs.end());
    for (const auto& [name, value] : attributes) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      if (const auto* integer = std::get_if<int>(&value)) {
        attribute.set_type(onnx::AttributeProto::INT);
        attribute.set_i(*integer);
      } else if (const auto* real = std::get_if<double>(&value)) {
        attribute.set_type(onnx::AttributeProto::FLOAT);
        attribute.set_f(static_cast<float>(*real));
      } else if (const auto* text = std::get_if<std::string>(&value)) {
        attribute.set_type(onnx::AttributeProto::STRING);
        attribute.set_s(*text);
      } else if (const auto* integers = std::get_if<Ints>(&value)) {
        attribute.set_type(onnx::AttributeProto::INTS);
        attribute.mutable_ints()->Assign(integers->begin(), integers->end());
      } else if (const auto* reals = std::get_if<Values>(&value)) {
        attribute.set_type(onnx::AttributeProto::FLOATS);
        for (const double each : *reals) attribute.add_floats(static_cast<float>(each));
      } else {
        attribute.set_type(onnx::AttributeProto::TENSOR);
        Store(*attribute.mutable_t(), "", std::get<Array>(value));
      }
    }
  });
  return *this;
}

OnnxModel& OnnxModel::Output(const std::string& name) {
  bytes_ += Piece([&](onnx::GraphProto& graph) { graph.add_output()->set_name(name); });
  return *this;
}

absl::StatusOr<Model> OnnxModel::Import(const ModelOptions& options) const {
  return ImportInMemory(bytes_, options);
}

Array OnnxModel::Run() const { return ValueOf(RunModel(ValueOf(Import()), fed_))[0]; }

absl::StatusOr<std::vector<Array>> RunModel(const Model& model, const Arrays& inputs) {
  return EvaluateModel(model, inputs);
}

absl::StatusOr<OnnxCase> ReadOnnxCase(const std::filesystem::path& folder) {
  onnx::ModelProto model;
  if (!model.ParseFromString(Contents(folder / "model.onnx"))) return BadInput("no model");
  onnx::GraphProto& graph = *model.mutable_graph();
  const auto read = [&](const char* kind, int index) {
    onnx::TensorProto tensor;
    tensor.ParseFromString(Contents(folder / "test_data_set_0" / Cat(kind, "_", index, ".pb")));
    return tensor;
  };
  std::set<std::string> structural;
  for (const onnx::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (DecidesShape(node, i)) structural.insert(node.input(i));
    }
  }
  OnnxCase result;
  for (int i = 0; i < graph.input_size(); ++i) {
    onnx::TensorProto tensor = read("input", i);
    tensor.set_name(graph.input(i).name());
    WHET_ASSIGN_OR_RETURN(const Array array, ToArray(tensor));
    if (structural.contains(tensor.name())) {
      *graph.add_initializer() = tensor;
    } else {
      result.inputs.emplace(tensor.name(), array);
    }
  }
  for (int i = 0; i < graph.output_size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const Array array, ToArray(read("output", i)));
    result.outputs.push_back(array);
  }
  result.model = model.SerializeAsString();
  return result;
}

}  // namespace whet
