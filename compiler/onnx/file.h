// An ONNX file as plain data, so that nothing else in the importer sees protobuf.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/ir/array.h"

namespace whet::importer {

inline constexpr int kMaxNodes = 1'000'000;
// Of a node's inputs, of its outputs, and of a list such as the sizes of a Split.
inline constexpr int kMaxNodeArity = 4096;
// The start of the text that Git LFS leaves in place of a file that has not been fetched.
inline constexpr std::string_view kLfsPointerPrefix = "version https://git-lfs";

// A tensor that cannot be read is an error only if the model uses it.
using StoredTensor = absl::StatusOr<Array>;

struct FileGraph;
using Subgraph = std::shared_ptr<const FileGraph>;  // Never null.

// In the body of a function, stands for an attribute of the call. ReadFile leaves none.
struct AttributeReference {
  std::string name;
};

// std::monostate stands for the kinds that no supported operator reads, such as types.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, StoredTensor, std::vector<std::string>,
                               Subgraph, AttributeReference>;

struct FileNode {
  std::string name;
  std::string domain;  // Empty for the standard operators.
  std::string op;
  std::vector<std::string> inputs;  // An empty name leaves out an optional one.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  int64_t opset = 0;     // Of the standard operators, in the model or function that it is from.
  std::string overload;  // Chooses among functions of one name.
};

struct FileDimension {
  std::optional<int64_t> size;
  std::string name;  // Empty if the dimension has a size or is unnamed.
};

struct FileInput {
  std::string name;
  absl::StatusOr<Type> type;
  std::optional<std::vector<FileDimension>> shape;
};

// The model's own graph, an arm of a branch or the body of a loop. Those may read the tensors of
// the graphs around them, unless they define the same names.
struct FileGraph {
  std::vector<FileInput> inputs;  // In the model's own, without those that are initializers.
  std::vector<std::string> outputs;
  std::vector<FileInput> declared_outputs;  // What the file says of each of `outputs`.
  absl::flat_hash_map<std::string, StoredTensor> initializers;
  std::vector<FileNode> nodes;
};

// What a file says about itself. None of it changes what the model computes.
struct FileMetadata {
  int64_t ir_version = 0;
  std::string producer;  // Its name and version.
  std::string doc;
  std::vector<std::pair<std::string, std::string>> properties;
  std::map<std::string, int64_t> opsets;  // By domain, which is empty for the standard operators.
  std::vector<std::string> functions;     // The model's own, each after its domain and a dot.
};

struct File : FileGraph {
  int64_t opset = 0;                    // Of the standard operators; 0 if it imports only others.
  std::vector<std::string> data_files;  // The paths of its external data.
  FileMetadata metadata;
};

// Holds one copy of the weights in the file, and maps external ones. Calls of the model's own
// functions are replaced by their bodies.
absl::StatusOr<File> ReadFile(const std::filesystem::path& path);

// From a TensorProto.DataType.
absl::StatusOr<Type> ElementType(int64_t code);

// A name from a file, made safe and short enough for a message.
std::string Escaped(std::string_view name);
inline std::string Quoted(std::string_view name) { return "'" + Escaped(name) + "'"; }

}  // namespace whet::importer
