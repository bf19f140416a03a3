// Which of a file's nodes are needed, and in what order.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

// The nodes that `outputs` depend on, each after those that it reads. The order follows from the
// graph's structure, not from the order in the file.
//
// Fails if a tensor is undefined, defined twice or depends on itself, and if some of those nodes
// have operators that are not supported, all of which the message lists.
absl::StatusOr<std::vector<const FileNode*>> OrderNodes(const File& file,
                                                        const std::vector<std::string>& outputs);

// "node 'name' (Conv)". A node without a name goes by that of its first output.
std::string DescribeNode(const FileNode& node);

}  // namespace whet::importer
