// Lets one operator be written in terms of others, so that a fused operator gives the stages, and
// so the keys, of the graph that it stands for.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

using Inputs = std::vector<std::optional<Tensor>>;
using Attributes = std::map<std::string, Attribute>;

// Imports a node whose operator is supported, and returns the outputs that have names.
absl::StatusOr<Inputs> ImportNode(const FileNode& description, int64_t opset, const Inputs& inputs,
                                  Builder& builder);

// Imports the operator `op` as a part of `node`, with the meaning that it has in opset 23.
absl::StatusOr<Tensor> Apply(Node& node, std::string_view op, const Inputs& inputs,
                             Attributes attributes = {});
absl::StatusOr<std::vector<Tensor>> ApplyForOutputs(Node& node, std::string_view op,
                                                    int output_count, const Inputs& inputs,
                                                    Attributes attributes = {});

// Inputs for those, which are known when compiling: a list of i64, and a tensor of rank 0.
Tensor IntegerList(Node& node, const Shape& values);
Tensor ScalarOf(Node& node, Type type, double value);

}  // namespace whet::importer
