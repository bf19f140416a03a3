#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> MicrosoftOperators() { return {}; }

}  // namespace whet::importer
