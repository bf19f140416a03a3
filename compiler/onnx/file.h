// An ONNX file as plain data, so that nothing else in the importer sees protobuf.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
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

// std::monostate stands for the kinds that no supported operator has, such as graphs.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, StoredTensor>;

struct FileNode {
  std::string name;
  std::string domain;  // Empty for the standard operators.
  std::string op;
  std::vector<std::string> inputs;  // An empty name leaves out an optional one.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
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

struct File {
  int64_t opset = 0;              // Of the standard operators; 0 if it imports only others.
  std::vector<FileInput> inputs;  // Without those that are initializers.
  std::vector<std::string> outputs;
  absl::flat_hash_map<std::string, StoredTensor> initializers;
  std::vector<FileNode> nodes;
  std::vector<std::string> data_files;  // The paths of its external data.
};

// Holds one copy of the weights in the file, and maps external ones.
absl::StatusOr<File> ReadFile(const std::filesystem::path& path);

// From a TensorProto.DataType.
absl::StatusOr<Type> ElementType(int64_t code);

// A name from a file, made safe and short enough for a message.
std::string Escaped(std::string_view name);
inline std::string Quoted(std::string_view name) { return "'" + Escaped(name) + "'"; }

}  // namespace whet::importer
