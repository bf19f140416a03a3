#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> RecurrentOperators() { return {}; }

}  // namespace whet::importer
