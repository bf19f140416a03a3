#include "compiler/onnx/file.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/external_data.h"
#include "compiler/onnx/file_proto.h"
#include "compiler/onnx/functions.h"
#include "compiler/onnx/refusal.h"
#include "compiler/onnx/sparse.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

using onnx::AttributeProto;
using onnx::TensorProto;

// The most that protobuf parses.
constexpr int64_t kMaxFileBytes = INT_MAX;

constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

absl::Status NotAModel(std::string_view start) {
  if (start.empty()) return BadInput("the file is empty");
  if (start.starts_with(kLfsPointerPrefix)) {
    return BadInput("this is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
  }
  if (start.starts_with("PK\3\4")) {
    return BadInput("this is a zip archive, such as a PyTorch checkpoint, not an ONNX model");
  }
  constexpr char kVersionTag = 8;  // Every exporter writes ir_version first.
  if (start[0] == kVersionTag) return BadInput("this ONNX model is truncated or damaged");
  return BadInput("this is not an ONNX model");
}

// `data` holds the elements' bytes, at any alignment.
Array FromBytes(Type type, const std::vector<int64_t>& shape, std::shared_ptr<std::byte> data) {
  const bool aligned = reinterpret_cast<uintptr_t>(data.get()) % ByteSize(type) == 0;
  Array stored(type, shape, std::move(data));
  if (aligned && type != Type::kBool) return stored;
  Array copy(type, shape);
  std::copy_n(stored.data(), stored.byte_size(), copy.data());
  if (type == Type::kBool) {
    for (uint8_t& element : copy.elements<uint8_t>()) element = element != 0 ? 1 : 0;
  }
  return copy;
}

// Empties `field`, so that the weights are not held twice.
template <typename T>
StoredTensor FromField(Type type, const std::vector<int64_t>& shape, int64_t count,
                       google::protobuf::RepeatedField<T>& field) {
  if (field.size() != count) {
    return BadInput("it has ", field.size(), " elements, but its shape needs ", count);
  }
  google::protobuf::RepeatedField<T> values;
  values.Swap(&field);
  Array array(type, shape);
  for (int i = 0; i < count; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      array.elements<T>()[i] = values[i];
    } else if (IsHalfFloat(type)) {
      array.elements<uint16_t>()[i] = static_cast<uint16_t>(values[i]);
    } else {
      array.SetInteger(i, static_cast<int64_t>(values[i]));
    }
  }
  return array;
}

StoredTensor TakeTensor(TensorProto& proto, ExternalData& external) {
  WHET_ASSIGN_OR_RETURN(const Type type, ElementType(proto.data_type()));
  if (proto.has_segment()) return Refusal("tensors in segments are not supported");
  if (proto.dims_size() > kMaxTensorRank)
    return BadInput("its rank is over the limit of ", kMaxTensorRank);
  const std::vector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return BadInput("it has a dimension of ", extent);
    if (extent > kMaxTensorElements / count) {
      return BadInput("it is over the limit of ", kMaxTensorElements, " elements");
    }
    count *= std::max<int64_t>(extent, 1);
  }
  if (std::ranges::count(shape, 0) > 0) return Array(type, shape);
  const int64_t bytes = count * ByteSize(type);

  if (proto.data_location() == TensorProto::EXTERNAL) {
    std::map<std::string, std::string> fields;
    for (const auto& entry : proto.external_data()) fields[entry.key()] = entry.value();
    WHET_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> data, external.Find(fields, bytes));
    return FromBytes(type, shape, std::move(data));
  }
  if (proto.has_raw_data()) {
    const std::shared_ptr<std::string> raw(proto.release_raw_data());
    if (std::ssize(*raw) != bytes) {
      return BadInput("it has ", raw->size(), " bytes, but its shape needs ", bytes);
    }
    return FromBytes(type, shape, {raw, reinterpret_cast<std::byte*>(raw->data())});
  }
  if (type == Type::kF32) return FromField(type, shape, count, *proto.mutable_float_data());
  if (type == Type::kF64) return FromField(type, shape, count, *proto.mutable_double_data());
  if (type == Type::kI64) return FromField(type, shape, count, *proto.mutable_int64_data());
  if (type == Type::kU32 || type == Type::kU64) {
    return FromField(type, shape, count, *proto.mutable_uint64_data());
  }
  return FromField(type, shape, count, *proto.mutable_int32_data());
}

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// The values of a field of bytes that is newer than the ONNX headers that Whet may be built with.
std::vector<std::string> NewerField(const google::protobuf::Message& message, int number) {
  std::vector<std::string> values;
  google::protobuf::UnknownFieldSet reread;
  const google::protobuf::UnknownFieldSet* fields =
      &message.GetReflection()->GetUnknownFields(message);
  if (const auto* known = message.GetDescriptor()->FindFieldByNumber(number)) {
    if (!known->is_repeated()) return {message.GetReflection()->GetString(message, known)};
    reread.ParseFromString(message.SerializeAsString());
    fields = &reread;
  }
  for (int i = 0; i < fields->field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields->field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

std::string OverloadOf(const google::protobuf::Message& message, int number) {
  const std::vector<std::string> values = NewerField(message, number);
  return values.empty() ? "" : values.back();
}

template <typename Proto>
int64_t StandardOpset(const Proto& proto, int64_t fallback) {
  for (const auto& opset : proto.opset_import()) {
    if (IsStandardDomain(opset.domain())) fallback = opset.version();
  }
  return fallback;
}

// Moves graphs and functions out of their messages.
class GraphTaker {
 public:
  GraphTaker(ExternalData& external, int64_t opset) : external_(external), opset_(opset) {}

  absl::StatusOr<FileGraph> TakeGraph(onnx::GraphProto& proto) {
    FileGraph graph;
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      if (!graph.initializers.emplace(tensor.name(), TakeTensor(tensor, external_)).second) {
        return BadInput("two initializers are named ", Quoted(tensor.name()));
      }
    }
    for (onnx::SparseTensorProto& sparse : *proto.mutable_sparse_initializer()) {
      graph.initializers.insert_or_assign(sparse.values().name(), TakeSparse(sparse));
    }
    for (const auto& input : proto.input()) graph.inputs.push_back(DescribeInput(input));
    for (const auto& output : proto.output()) {
      graph.outputs.push_back(output.name());
      graph.declared_outputs.push_back(DescribeInput(output));
    }
    WHET_ASSIGN_OR_RETURN(graph.nodes, TakeNodes(*proto.mutable_node()));
    return graph;
  }

  absl::StatusOr<FileFunction> TakeFunction(onnx::FunctionProto& proto, int64_t model_opset) {
    opset_ = StandardOpset(proto, model_opset);
    FileFunction function{.domain = IsStandardDomain(proto.domain()) ? "" : proto.domain(),
                          .name = proto.name(),
                          .overload = OverloadOf(proto, kFunctionOverloadField),
                          .inputs = {proto.input().begin(), proto.input().end()},
                          .outputs = {proto.output().begin(), proto.output().end()}};
    for (const std::string& bytes : NewerField(proto, kFunctionDefaultsField)) {
      AttributeProto attribute;
      if (!attribute.ParseFromString(bytes)) return BadInput("a default attribute is damaged");
      WHET_ASSIGN_OR_RETURN(function.defaults[attribute.name()], TakeAttribute(attribute));
    }
    WHET_ASSIGN_OR_RETURN(function.nodes, TakeNodes(*proto.mutable_node()));
    return function;
  }

 private:
  StoredTensor TakeSparse(onnx::SparseTensorProto& proto) {
    WHET_ASSIGN_OR_RETURN(const Array values, TakeTensor(*proto.mutable_values(), external_));
    WHET_ASSIGN_OR_RETURN(const Array indices, TakeTensor(*proto.mutable_indices(), external_));
    return Densify(values, indices, {proto.dims().begin(), proto.dims().end()}, dense_bytes_left_);
  }

  absl::StatusOr<Attribute> TakeAttribute(AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case AttributeProto::INT:
        return Attribute(proto.i());
      case AttributeProto::FLOAT:
        return Attribute(double{proto.f()});
      case AttributeProto::STRING:
        return Attribute(proto.s());
      case AttributeProto::INTS:
        return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR:
        return Attribute(TakeTensor(*proto.mutable_t(), external_));
      case AttributeProto::SPARSE_TENSOR:
        return Attribute(TakeSparse(*proto.mutable_sparse_tensor()));
      case AttributeProto::GRAPH: {
        WHET_ASSIGN_OR_RETURN(FileGraph graph, TakeGraph(*proto.mutable_g()));
        return Attribute(std::make_shared<const FileGraph>(std::move(graph)));
      }
      default:
        return Attribute();
    }
  }

  absl::StatusOr<FileNode> TakeNode(onnx::NodeProto& proto) {
    FileNode node{.name = proto.name(),
                  .domain = IsStandardDomain(proto.domain()) ? "" : proto.domain(),
                  .op = proto.op_type(),
                  .inputs = {proto.input().begin(), proto.input().end()},
                  .outputs = {proto.output().begin(), proto.output().end()},
                  .opset = opset_,
                  .overload = OverloadOf(proto, kNodeOverloadField)};
    if (std::max(proto.input_size(), proto.output_size()) > kMaxNodeArity) {
      return BadInput("node ", Quoted(node.name), " is over the limit of ", kMaxNodeArity,
                      " inputs or outputs");
    }
    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      WHET_ASSIGN_OR_RETURN(Attribute value, TakeAttribute(attribute));
      if (!node.attributes.emplace(attribute.name(), std::move(value)).second) {
        return BadInput("node ", Quoted(node.name), " has two attributes named ",
                        Quoted(attribute.name()));
      }
    }
    return node;
  }

  absl::StatusOr<std::vector<FileNode>> TakeNodes(
      google::protobuf::RepeatedPtrField<onnx::NodeProto>& protos) {
    node_count_ += protos.size();
    if (node_count_ > kMaxNodes) {
      return BadInput("the model has ", node_count_, " nodes; the limit is ", kMaxNodes);
    }
    std::vector<FileNode> nodes;
    for (onnx::NodeProto& proto : protos) {
      WHET_ASSIGN_OR_RETURN(nodes.emplace_back(), TakeNode(proto));
    }
    return nodes;
  }

  ExternalData& external_;
  int64_t opset_;
  int64_t node_count_ = 0;
  int64_t dense_bytes_left_ = kMaxFileBytes;
};

FileMetadata DescribeModel(const onnx::ModelProto& model) {
  FileMetadata metadata{.ir_version = model.ir_version(),
                        .producer = Cat(model.producer_name(), " ", model.producer_version()),
                        .doc = model.doc_string()};
  absl::StripAsciiWhitespace(&metadata.producer);
  for (const auto& entry : model.metadata_props()) {
    metadata.properties.emplace_back(entry.key(), entry.value());
  }
  for (const auto& opset : model.opset_import()) {
    metadata.opsets[IsStandardDomain(opset.domain()) ? "" : opset.domain()] = opset.version();
  }
  for (const auto& function : model.functions()) {
    metadata.functions.push_back(Cat(function.domain(), ".", function.name()));
  }
  return metadata;
}

bool ParseModel(int descriptor, onnx::ModelProto& model) {
  // As a stream, so that the file's bytes and the parsed weights are never both in memory.
  constexpr int kBlockBytes = 1 << 18;
  google::protobuf::io::FileInputStream file(descriptor, kBlockBytes);
  google::protobuf::io::CodedInputStream stream(&file);
  // A subgraph is three messages deep. One that is nested too deeply should parse, to be named.
  stream.SetRecursionLimit(12 * kMaxFlowDepth);
  return model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() &&
         model.has_graph() && model.opset_import_size() > 0;
}

}  // namespace

FileInput DescribeInput(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) return {proto.name(), BadInput("it is not a tensor")};
  const onnx::TypeProto::Tensor& tensor = proto.type().tensor_type();
  FileInput input{proto.name(), ElementType(tensor.elem_type())};
  if (!tensor.has_shape()) return input;
  std::vector<FileDimension>& shape = input.shape.emplace();
  for (const auto& dimension : tensor.shape().dim()) {
    if (dimension.has_dim_value() && dimension.dim_value() >= 0) {
      shape.push_back({.size = dimension.dim_value()});
    } else {
      const std::string& name = dimension.dim_param();
      shape.push_back({.name = name == "?" || name == "-1" ? "" : name});
    }
  }
  return input;
}

absl::StatusOr<File> TakeModel(onnx::ModelProto& model, ExternalData& external) {
  const int64_t opset = StandardOpset(model, 0);
  GraphTaker taker(external, opset);
  WHET_ASSIGN_OR_RETURN(FileGraph graph, taker.TakeGraph(*model.mutable_graph()));
  std::erase_if(graph.inputs,
                [&](const FileInput& input) { return graph.initializers.contains(input.name); });
  std::vector<FileFunction> functions;
  for (onnx::FunctionProto& proto : *model.mutable_functions()) {
    WHET_ASSIGN_OR_RETURN(functions.emplace_back(), taker.TakeFunction(proto, opset));
  }
  if (!functions.empty()) {
    WHET_ASSIGN_OR_RETURN(graph.nodes, ExpandFunctions(graph, functions));
  }
  return File{std::move(graph), opset, {}, DescribeModel(model)};
}

absl::StatusOr<onnx::ModelProto> ParseFile(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return BadInput("cannot open the file: ", std::strerror(errno));
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    return BadInput("this is not a regular file");
  }
  if (info.st_size > kMaxFileBytes) {
    return BadInput("an ONNX file cannot exceed 2 GB; save the model with external data");
  }

  onnx::ModelProto model;
  if (!ParseModel(descriptor, model)) {
    std::array<char, 32> start{};
    const ssize_t length = pread(descriptor, start.data(), start.size(), 0);
    if (length < 0) return BadInput("cannot read the file: ", std::strerror(errno));
    return NotAModel({start.data(), static_cast<size_t>(length)});
  }
  return model;
}

absl::StatusOr<File> ReadFile(const std::filesystem::path& path) {
  WHET_ASSIGN_OR_RETURN(onnx::ModelProto model, ParseFile(path));
  ExternalData external(path);
  WHET_ASSIGN_OR_RETURN(File file, TakeModel(model, external));
  for (const std::string& location : external.Locations()) {
    file.data_files.push_back(path.parent_path() / location);
  }
  return file;
}

absl::StatusOr<Type> ElementType(int64_t code) {
  switch (code) {
    case TensorProto::BOOL:
      return Type::kBool;
    case TensorProto::INT8:
      return Type::kI8;
    case TensorProto::UINT8:
      return Type::kU8;
    case TensorProto::INT16:
      return Type::kI16;
    case TensorProto::UINT16:
      return Type::kU16;
    case TensorProto::UINT32:
      return Type::kU32;
    case TensorProto::UINT64:
      return Type::kU64;
    case TensorProto::BFLOAT16:
      return Type::kBF16;
    case TensorProto::INT32:
      return Type::kI32;
    case TensorProto::INT64:
      return Type::kI64;
    case TensorProto::FLOAT16:
      return Type::kF16;
    case TensorProto::FLOAT:
      return Type::kF32;
    case TensorProto::DOUBLE:
      return Type::kF64;
    default:
      break;
  }
  const bool named = code >= 0 && code <= TensorProto::DataType_MAX;
  return Refusal(
      "the element type ",
      named ? absl::AsciiStrToLower(TensorProto::DataType_Name(static_cast<int>(code))) : Cat(code),
      " is not supported; the supported ones are f16, bf16, f32, f64, bool, and signed and "
      "unsigned integers of 8 to 64 bits");
}

std::string Escaped(std::string_view name) {
  constexpr size_t kLongest = 200;
  size_t end = std::min(name.size(), kLongest);
  // The later bytes of a UTF-8 character begin with the bits 10.
  while (end > 0 && end < name.size() && (name[end] & 0xc0) == 0x80) --end;
  return Cat(absl::Utf8SafeCHexEscape(std::string(name.substr(0, end))),
             end < name.size() ? "..." : "");
}

}  // namespace whet::importer
