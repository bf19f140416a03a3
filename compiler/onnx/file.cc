#include "compiler/onnx/file.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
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
#include "proto/status.h"

namespace whet::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

using onnx::AttributeProto;
using onnx::TensorProto;

// The most that protobuf parses.
constexpr int64_t kMaxFileBytes = INT_MAX;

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
    } else if (type == Type::kF16) {
      array.elements<uint16_t>()[i] = static_cast<uint16_t>(values[i]);
    } else {
      array.SetInteger(i, values[i]);
    }
  }
  return array;
}

StoredTensor TakeTensor(TensorProto& proto, ExternalData& external) {
  WHET_ASSIGN_OR_RETURN(const Type type, ElementType(proto.data_type()));
  if (proto.has_segment()) return BadInput("tensors in segments are not supported");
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
  return FromField(type, shape, count, *proto.mutable_int32_data());
}

Attribute TakeAttribute(AttributeProto& proto, ExternalData& external) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return double{proto.f()};
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::TENSOR:
      return TakeTensor(*proto.mutable_t(), external);
    default:
      return std::monostate();
  }
}

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

absl::StatusOr<FileNode> TakeNode(onnx::NodeProto& proto, ExternalData& external) {
  FileNode node{.name = proto.name(),
                .domain = IsStandardDomain(proto.domain()) ? "" : proto.domain(),
                .op = proto.op_type(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
  if (std::max(proto.input_size(), proto.output_size()) > kMaxNodeArity) {
    return BadInput("node ", Quoted(node.name), " is over the limit of ", kMaxNodeArity,
                    " inputs or outputs");
  }
  for (AttributeProto& attribute : *proto.mutable_attribute()) {
    if (!node.attributes.emplace(attribute.name(), TakeAttribute(attribute, external)).second) {
      return BadInput("node ", Quoted(node.name), " has two attributes named ",
                      Quoted(attribute.name()));
    }
  }
  return node;
}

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
  File file;
  for (const auto& opset : model.opset_import()) {
    if (IsStandardDomain(opset.domain())) file.opset = opset.version();
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  if (graph.node_size() > kMaxNodes) {
    return BadInput("the model has ", graph.node_size(), " nodes; the limit is ", kMaxNodes);
  }
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    if (!file.initializers.emplace(tensor.name(), TakeTensor(tensor, external)).second) {
      return BadInput("two initializers are named ", Quoted(tensor.name()));
    }
  }
  for (const auto& sparse : graph.sparse_initializer()) {
    file.initializers.insert_or_assign(sparse.values().name(),
                                       BadInput("sparse tensors are not supported"));
  }
  for (const auto& input : graph.input()) {
    if (!file.initializers.contains(input.name())) file.inputs.push_back(DescribeInput(input));
  }
  for (const auto& output : graph.output()) file.outputs.push_back(output.name());
  for (onnx::NodeProto& proto : *graph.mutable_node()) {
    WHET_ASSIGN_OR_RETURN(FileNode node, TakeNode(proto, external));
    file.nodes.push_back(std::move(node));
  }
  return file;
}

}  // namespace

absl::StatusOr<File> ReadFile(const std::filesystem::path& path) {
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

  // As a stream, so that the file's bytes and the parsed weights are never both in memory.
  constexpr int kBlockBytes = 1 << 18;
  google::protobuf::io::FileInputStream stream(descriptor, kBlockBytes);
  onnx::ModelProto model;
  if (!model.ParseFromZeroCopyStream(&stream) || !model.has_graph() ||
      model.opset_import_size() == 0) {
    std::array<char, 32> start{};
    const ssize_t length = pread(descriptor, start.data(), start.size(), 0);
    if (length < 0) return BadInput("cannot read the file: ", std::strerror(errno));
    return NotAModel({start.data(), static_cast<size_t>(length)});
  }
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
  return BadInput(
      "the element type ",
      named ? absl::AsciiStrToLower(TensorProto::DataType_Name(static_cast<int>(code))) : Cat(code),
      " is not supported; the supported ones are f16, f32, f64, i8, u8, i32, i64 and bool");
}

std::string Escaped(std::string_view name) {
  constexpr size_t kLongest = 200;
  return Cat(absl::Utf8SafeCHexEscape(std::string(name.substr(0, kLongest))),
             name.size() > kLongest ? "..." : "");
}

}  // namespace whet::importer
