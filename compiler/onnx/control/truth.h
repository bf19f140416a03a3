// The conditions of branches and loops, as extents that are 0 or more where they hold.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Fails unless `condition` is a bool with one element, and returns it with rank 0.
absl::StatusOr<Tensor> AsCondition(Node& node, const Tensor& condition);

// What `condition`, which came from AsCondition, is for every size, if that can be proved.
std::optional<bool> Decide(const Builder& builder, const Tensor& condition);

// A formula of sizes if the condition follows from constants and shapes, so that no kernel has to
// compute it. Otherwise the run reads it into a symbol.
absl::StatusOr<Extent> SlackOf(Node& node, const Tensor& condition);

// Fails every run in which `slack` is negative. The message shows the sizes that it depends on,
// followed by `requirement`.
void RequireSlack(Node& node, const Extent& slack, const std::string& requirement);

}  // namespace whet::importer
