// The graph that is to be partitioned: who makes and who reads each value. Nodes go by their
// positions in the file.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/onnx/file.h"

namespace whet::partition {

class Dataflow {
 public:
  static absl::StatusOr<Dataflow> Read(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Both lack the model's functions, and the initializers that a run may override.
  const onnx::ModelProto& proto() const { return proto_; }
  const importer::File& file() const { return file_; }

  int size() const { return static_cast<int>(file_.nodes.size()); }
  const importer::FileNode& node(int position) const { return file_.nodes[position]; }
  // The nodes that the outputs depend on, each after those that it reads.
  const std::vector<int>& order() const { return order_; }
  // Each value once, and also those that the node's subgraphs take from outside.
  const std::vector<std::string>& Reads(int node) const { return reads_[node]; }

  std::optional<int> Producer(const std::string& value) const;
  // Also nodes that are not in `order`, since the runtime runs them.
  std::span<const int> Readers(const std::string& value) const;
  bool IsOutput(const std::string& value) const;
  bool IsInitializer(const std::string& value) const { return file_.initializers.contains(value); }
  // Whether it may be a sequence or an optional.
  bool MayBeOtherThanTensor(const std::string& value) const { return Find(value).other_kind; }
  // Null unless the value is an initializer of that form.
  const onnx::TensorProto* DenseInitializer(const std::string& value) const;
  const onnx::SparseTensorProto* SparseInitializer(const std::string& value) const;
  // What the file says of the value, or null. Where it gives no shape, this has the rank that the
  // value's readers need, if there is one.
  const importer::FileInput* Declaration(const std::string& value) const;

 private:
  struct Value {
    std::optional<int> producer;
    std::vector<int> readers;
    bool output = false;
    bool other_kind = false;
    std::optional<int> dense;  // Positions among the initializers.
    std::optional<int> sparse;
    std::optional<importer::FileInput> declaration;
  };

  Dataflow() = default;
  const Value& Find(const std::string& value) const;
  void IndexValues();
  void ImplyRanks();
  void FindOtherKinds();

  std::filesystem::path path_;
  onnx::ModelProto proto_;
  importer::File file_;
  std::vector<int> order_;
  std::vector<std::vector<std::string>> reads_;
  absl::flat_hash_map<std::string, Value> values_;
};

// Whether the node's first output has the shape of its first input, by its operator's definition.
// This is for operators that may stay behind, and so is not a complete list.
bool KeepsShape(const importer::FileNode& node);

}  // namespace whet::partition
