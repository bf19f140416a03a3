// A model's own functions, which are expanded where they are called.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

inline constexpr int kMaxCallDepth = 64;

struct FileFunction {
  std::string domain;
  std::string name;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> defaults;
  std::vector<FileNode> nodes;
};

// The nodes of `graph` with each call replaced by the function's body, in subgraphs too. A body's
// nodes and tensors are named after the call, as in "encoder/MatMul_3".
//
// Fails on a function that calls itself, and on a result of more than kMaxNodes.
absl::StatusOr<std::vector<FileNode>> ExpandFunctions(const FileGraph& graph,
                                                      const std::vector<FileFunction>& functions);

}  // namespace whet::importer
