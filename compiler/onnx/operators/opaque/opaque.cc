#include "compiler/onnx/operators/opaque/parts.h"

namespace whet::importer {

std::vector<Operator> OpaqueOperators() {
  std::vector<Operator> all;
  for (const auto part : {CumulativeOperators, FourierOperators, RandomOperators, RankingOperators,
                          ScatterOperators, SelectionOperators}) {
    for (const Operator& op : part()) all.push_back(op);
  }
  return all;
}

}  // namespace whet::importer
