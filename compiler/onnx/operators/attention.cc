#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> AttentionOperators() { return {}; }

}  // namespace whet::importer
