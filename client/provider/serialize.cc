// Each message is built as a string of its own. Protozero's nested writers would drop an empty one,
// and an empty shape is what makes a tensor a scalar.
#include "client/provider/serialize.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "client/provider/graph.h"

namespace whet::provider {
namespace {

using protozero::pbf_writer;

// The field numbers of onnx.proto.
namespace model_field {
enum { kIrVersion = 1, kGraph = 7, kOpsetImport = 8, kMetadata = 14 };
}
namespace opset_field {
enum { kDomain = 1, kVersion = 2 };
}
namespace entry_field {
enum { kKey = 1, kValue = 2 };
}
namespace graph_field {
enum { kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13 };
}
namespace node_field {
enum { kInput = 1, kOutput = 2, kName = 3, kOperator = 4, kAttribute = 5, kDomain = 7 };
}
namespace attribute_field {
enum { kName = 1, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings, kType = 20 };
}
namespace tensor_field {
enum { kDims = 1, kType = 2, kName = 8, kRawData = 9, kExternalData = 13, kLocation = 14 };
}
namespace value_field {
enum { kName = 1, kType = 2 };
}
namespace type_field {
enum { kTensor = 1, kSequence = 4, kOptional = 9 };
enum { kElement = 1, kShape = 2 };  // Of each of those.
}  // namespace type_field
namespace shape_field {
enum { kDim = 1 };
enum { kValue = 1, kName = 2 };  // Of a dimension.
}  // namespace shape_field

constexpr int kExternalLocation = 1;
constexpr size_t kLeastExternalBytes = 1024;
// Before it, every initializer had to be an input too.
constexpr int64_t kOldestIrVersion = 4;

std::string Wrap(int field, const std::string& content) {
  std::string message;
  pbf_writer(message).add_bytes(field, content);
  return message;
}

std::string Entry(const std::string& key, const std::string& value) {
  return Wrap(entry_field::kKey, key) + Wrap(entry_field::kValue, value);
}

enum class Detail { kRank, kShape };

std::string Shape(Ort::ConstTensorTypeAndShapeInfo tensor, Detail detail) {
  const std::vector<int64_t> extents = tensor.GetShape();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  std::string shape;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    std::string dimension;
    if (detail == Detail::kShape && extents[axis] >= 0) {
      pbf_writer(dimension).add_int64(shape_field::kValue, extents[axis]);
    } else if (detail == Detail::kShape && names[axis] && *names[axis]) {
      dimension = Wrap(shape_field::kName, names[axis]);
    }
    shape += Wrap(shape_field::kDim, dimension);
  }
  return shape;
}

std::string Type(Ort::ConstTypeInfo type, Detail detail = Detail::kShape) {
  if (!type) return "";
  switch (type.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      const Ort::ConstTensorTypeAndShapeInfo info = type.GetTensorTypeAndShapeInfo();
      std::string tensor;
      pbf_writer(tensor).add_int32(type_field::kElement, info.GetElementType());
      if (info.HasShape()) tensor += Wrap(type_field::kShape, Shape(info, detail));
      return Wrap(type_field::kTensor, tensor);
    }
    case ONNX_TYPE_SEQUENCE: {
      const Ort::TypeInfo element = type.GetSequenceTypeInfo().GetSequenceElementType();
      return Wrap(type_field::kSequence, Wrap(type_field::kElement, Type(element.GetConst())));
    }
    case ONNX_TYPE_OPTIONAL: {
      const Ort::TypeInfo element = type.GetOptionalTypeInfo().GetOptionalElementType();
      return Wrap(type_field::kOptional, Wrap(type_field::kElement, Type(element.GetConst())));
    }
    default:
      return "";
  }
}

std::string ValueInfo(Ort::ConstValueInfo value, Detail detail = Detail::kShape) {
  const std::string type = Type(value.TypeInfo(), detail);
  return Wrap(value_field::kName, value.GetName()) +
         (type.empty() ? "" : Wrap(value_field::kType, type));
}

template <typename T>
T Read(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T>
std::vector<T> ReadAll(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

// All of a TensorProto but its name and its data.
std::string TensorHead(Ort::ConstValue value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    throw std::runtime_error("Whet has no strings");
  }
  std::string tensor;
  pbf_writer writer(tensor);
  for (const int64_t extent : info.GetShape()) writer.add_int64(tensor_field::kDims, extent);
  writer.add_int32(tensor_field::kType, info.GetElementType());
  return tensor;
}

std::string RawData(Ort::ConstValue value) {
  const auto* data = static_cast<const char*>(value.GetTensorRawData());
  return Wrap(tensor_field::kRawData, std::string(data, data + value.GetTensorSizeInBytes()));
}

// An AttributeProto's type, by the field that holds its value.
std::string AttributeType(int field) {
  std::string message;
  pbf_writer(message).add_enum(attribute_field::kType, field - attribute_field::kName);
  return message;
}

// Its type and value.
std::string AttributeContent(Ort::ConstOpAttr attribute) {
  using namespace attribute_field;
  std::string value;
  pbf_writer writer(value);
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      writer.add_int64(kInt, Read<int64_t>(attribute));
      return value + AttributeType(kInt);
    case ORT_OP_ATTR_FLOAT:
      writer.add_float(kFloat, Read<float>(attribute));
      return value + AttributeType(kFloat);
    case ORT_OP_ATTR_STRING:
      writer.add_bytes(kString, Read<std::string>(attribute));
      return value + AttributeType(kString);
    case ORT_OP_ATTR_INTS:
      for (const int64_t item : ReadAll<int64_t>(attribute)) writer.add_int64(kInts, item);
      return value + AttributeType(kInts);
    case ORT_OP_ATTR_FLOATS:
      for (const float item : ReadAll<float>(attribute)) writer.add_float(kFloats, item);
      return value + AttributeType(kFloats);
    case ORT_OP_ATTR_STRINGS:
      for (const auto& item : ReadAll<std::string>(attribute)) writer.add_bytes(kStrings, item);
      return value + AttributeType(kStrings);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      writer.add_message(kTensor, TensorHead(tensor.GetConst()) + RawData(tensor.GetConst()));
      return value + AttributeType(kTensor);
    }
    default:
      throw std::runtime_error("ONNX Runtime does not show its attribute " + attribute.GetName());
  }
}

std::string NameOrEmpty(Ort::ConstValueInfo value) { return value ? value.GetName() : ""; }

std::string NodeHead(Ort::ConstNode node, const std::vector<Ort::ConstValueInfo>& inputs,
                     const std::string& domain) {
  std::string message;
  pbf_writer writer(message);
  for (const auto input : inputs) writer.add_string(node_field::kInput, NameOrEmpty(input));
  for (const auto out : node.GetOutputs()) writer.add_string(node_field::kOutput, NameOrEmpty(out));
  writer.add_string(node_field::kName, node.GetName());
  writer.add_string(node_field::kOperator, node.GetOperatorType());
  writer.add_string(node_field::kDomain, domain);
  return message;
}

class GraphWriter {
 public:
  GraphWriter(GivenWeights& given, std::vector<session::MemoryFile>& data)
      : given_(given), data_(data) {}

  // `excluded` is null for a body, all of whose nodes must be written.
  std::string Graph(Ort::ConstGraph graph, Exclusions* excluded) {
    std::string message = Wrap(graph_field::kName, "graph");
    const Detail of_inputs = excluded && graph.GetParentNode() ? Detail::kRank : Detail::kShape;
    std::set<std::string> defined;
    // Values are defined in the order of their first use, since the runtime's own lists of them
    // come from hash tables.
    const auto define = [&](Ort::ConstValueInfo value) {
      if (!excluded && value.IsFromOuterScope()) return;
      if (!defined.insert(value.GetName()).second) return;
      if (!excluded) RefuseIfGiven(value);
      message += IsWeight(value) && !given_.Has(value)
                     ? Wrap(graph_field::kInitializer, Initializer(value))
                     : Wrap(graph_field::kInput, ValueInfo(value, of_inputs));
    };
    for (const Ort::ConstValueInfo input : graph.GetInputs()) {
      if (!input.IsConstantInitializer()) define(input);
    }
    const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
    for (size_t place = 0; place < nodes.size(); ++place) {
      const Ort::ConstNode node = nodes[place];
      for (const Ort::ConstValueInfo value : ValuesReadBy(node)) {
        if (!excluded && value.IsConstantInitializer() && !IsWeight(value)) {
          throw std::runtime_error("Whet has no strings");
        }
        define(value);
      }
      message +=
          Wrap(graph_field::kNode, excluded ? NodeOrStub(node, place, *excluded) : Node(node));
      for (const Ort::ConstValueInfo output : node.GetOutputs()) {
        if (!output) continue;
        defined.insert(output.GetName());
        if (!output.IsGraphOutput()) message += Wrap(graph_field::kValueInfo, ValueInfo(output));
      }
    }
    for (const Ort::ConstValueInfo output : graph.GetOutputs()) {
      if (excluded || IsWeight(output)) define(output);
      message += Wrap(graph_field::kOutput, ValueInfo(output));
    }
    return message;
  }

 private:
  void RefuseIfGiven(Ort::ConstValueInfo value) {
    if (given_.Has(value)) throw std::runtime_error("the session's options give its weights");
  }

  std::string Initializer(Ort::ConstValueInfo info) {
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    if (!value) throw std::runtime_error("ONNX Runtime does not show the value " + info.GetName());
    std::string tensor = TensorHead(value) + Wrap(tensor_field::kName, info.GetName());
    const size_t bytes = value.GetTensorSizeInBytes();
    if (bytes < kLeastExternalBytes) return tensor + RawData(value);

    const std::string file = "w" + std::to_string(data_.size()) + ".bin";
    data_.push_back({file, {{static_cast<const std::byte*>(value.GetTensorRawData()), bytes}}});
    pbf_writer writer(tensor);
    writer.add_message(tensor_field::kExternalData, Entry("location", file));
    writer.add_enum(tensor_field::kLocation, kExternalLocation);
    return tensor;
  }

  std::string Node(Ort::ConstNode node) {
    if (const std::string provider = ProviderOf(node); !provider.empty()) {
      throw std::runtime_error(provider == kName ? "Whet runs only pieces of its body"
                                                 : "a part of it is run by " + provider);
    }
    for (const Ort::ConstValueInfo value : ValuesReadBy(node)) RefuseIfGiven(value);
    std::map<std::string, std::string> attributes;
    for (const Ort::ConstOpAttr attribute : node.GetAttributes()) {
      if (attribute.GetType() == ORT_OP_ATTR_GRAPH) continue;
      attributes[attribute.GetName()] = AttributeContent(attribute);
    }
    std::vector<Ort::AttrNameSubgraph> bodies = node.GetSubgraphs();
    std::ranges::sort(bodies, {}, &Ort::AttrNameSubgraph::attr_name);
    for (const auto& [name, body] : bodies) {
      attributes[name] = Wrap(attribute_field::kGraph, Graph(body, nullptr)) +
                         AttributeType(attribute_field::kGraph);
    }
    std::string message = NodeHead(node, node.GetInputs(), node.GetDomain());
    for (const auto& [name, content] : attributes) {
      message += Wrap(node_field::kAttribute, Wrap(attribute_field::kName, name) + content);
    }
    return message;
  }

  std::string NodeOrStub(Ort::ConstNode node, size_t place, Exclusions& excluded) {
    try {
      if (!excluded.contains(place)) return Node(node);
    } catch (const std::exception& error) {
      excluded[place] = error.what();
    }
    return NodeHead(node, ValuesReadBy(node), "whet.unavailable");
  }

  GivenWeights& given_;
  std::vector<session::MemoryFile>& data_;
};

}  // namespace

SerializedGraph Serialize(Ort::ConstGraph graph, const Settings& settings, Exclusions& excluded) {
  SerializedGraph result;
  pbf_writer writer(result.model);
  writer.add_int64(model_field::kIrVersion, std::max(graph.GetOnnxIRVersion(), kOldestIrVersion));
  writer.add_message(model_field::kGraph,
                     GraphWriter(*settings.given_weights, result.data).Graph(graph, &excluded));
  for (const auto& [domain, version] : graph.GetOperatorSets()) {  // Sorted by the runtime.
    std::string opset = Wrap(opset_field::kDomain, domain);
    pbf_writer(opset).add_int64(opset_field::kVersion, version);
    writer.add_message(model_field::kOpsetImport, opset);
  }
  if (settings.take_all) writer.add_message(model_field::kMetadata, Entry("whet.take_all", "1"));
  return result;
}

}  // namespace whet::provider
