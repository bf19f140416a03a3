// The uses of operators for which Whet knowingly gives other results than ONNX Runtime.
// docs/operators.md has the details. A program that adds the plug-in must not see its answers
// change, so these stay behind.
#pragma once

#include <optional>
#include <string>

#include "compiler/onnx/node.h"

namespace whet::partition {

// How the node's results would differ, if they would. REQUIRES: it has been imported.
std::optional<std::string> DepartureOf(importer::Node& node);

}  // namespace whet::partition
