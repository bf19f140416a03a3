// Which of a file's nodes are needed, and in what order.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

// The nodes that `outputs` depend on, each after those that it reads. The order follows from the
// graph's structure, not from the order in the file.
//
// Fails if a tensor is undefined, defined twice or depends on itself, and if some of those nodes
// have operators that are not supported, all of which the message lists. Subgraphs may still hold
// such nodes, since they may never run.
absl::StatusOr<std::vector<const FileNode*>> OrderNodes(const File& file,
                                                        const std::vector<std::string>& outputs);

// The same for the outputs of a subgraph. A name that it does not define is left to the graphs
// around it, and operators are not checked.
absl::StatusOr<std::vector<const FileNode*>> OrderSubgraph(const FileGraph& graph);

// The node's inputs, and then the names that its subgraphs take from outside.
std::vector<std::string> NamesRead(const FileNode& node);

// Calls `visit` on `node`, and then on each node of its subgraphs, at any depth.
void VisitNodes(const FileNode& node, const std::function<void(const FileNode&)>& visit);

// Whether Whet has the node's operator. Its subgraphs are not looked at.
bool IsSupported(const FileNode& node);

// Whether the node's operator makes a sequence or an optional, or may take one out of an optional.
bool MayGiveNonTensor(const FileNode& node);

// The nodes that Whet cannot import, those in subgraphs too, by the names of their operators.
std::map<std::string, std::vector<const FileNode*>> UnsupportedOperators(const File& file);

// The refusal of a model whose nodes in `order`, or their subgraphs, have such operators. It
// suggests where to cut the model.
absl::Status RefuseOperators(const std::vector<const FileNode*>& order);

// "Conv", or "com.microsoft.Gelu".
std::string OperatorName(const FileNode& node);

// A node without a name goes by that of its first output.
std::string NameOfNode(const FileNode& node);

// "node 'name' (Conv)".
std::string DescribeNode(const FileNode& node);

}  // namespace whet::importer
