#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> SamplingOperators() { return {}; }

}  // namespace whet::importer
