#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> OpaqueOperators() { return {}; }

}  // namespace whet::importer
