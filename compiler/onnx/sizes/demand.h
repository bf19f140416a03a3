// The step that all of conditions.h ends in.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "compiler/onnx/node.h"
#include "compiler/onnx/sizes/rules.h"

namespace whet::importer {

SizeRules& RulesOf(const Node& node);

// Requires that `slack` is 0 or more. A run that breaks this gives the values of the dimensions in
// it, and then `requirement`, as "must be equal". `refusal` is the error if no run could meet it.
absl::Status Demand(Node& node, const Extent& slack, const std::string& requirement,
                    const std::string& refusal);

// The same where the requirement is that `extent`, which is `what`, be `wanted`, as "at least 3".
absl::Status DemandOf(Node& node, const Extent& slack, const Extent& extent, std::string_view what,
                      const std::string& wanted);

// Whether the extent is a number, or a dimension that users have a name for.
bool IsPlain(const Node& node, const Extent& extent);
// The extent as a message shows it.
std::string Shown(const Node& node, const Extent& extent);

std::string AxisName(const Tensor& tensor, int axis);

}  // namespace whet::importer
