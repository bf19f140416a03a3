// The operators that call the routines of compiler/ir/opaque.h, each part in the file of its name.
#pragma once

#include <vector>

#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> CumulativeOperators();
std::vector<Operator> FourierOperators();
std::vector<Operator> RandomOperators();
std::vector<Operator> RankingOperators();
std::vector<Operator> ScatterOperators();
std::vector<Operator> SelectionOperators();

}  // namespace whet::importer
