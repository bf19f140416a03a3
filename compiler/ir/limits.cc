#include "compiler/ir/limits.h"

#include "proto/status.h"

namespace whet {
namespace {

absl::Status CountAtoms(const Index& index, int depth, int& count) {
  if (depth > kMaxIndexDepth) {
    return BadInput("an index nests /, %, min and max more than ", kMaxIndexDepth, " deep");
  }
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (++count > kMaxIndexAtoms) {
        return BadInput("an index has more than ", kMaxIndexAtoms, " parts when multiplied out");
      }
      if (atom->kind == Atom::Kind::kVar || atom->kind == Atom::Kind::kSymbol) continue;
      WHET_RETURN_IF_ERROR(CountAtoms(atom->a, depth + 1, count));
      WHET_RETURN_IF_ERROR(CountAtoms(atom->b, depth + 1, count));
    }
  }
  if (index.overflowed()) return BadInput("an index or extent is too large (2^61 or more)");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> MeasureIndex(const Index& index) {
  int count = 0;
  WHET_RETURN_IF_ERROR(CountAtoms(index, 0, count));
  return count;
}

}  // namespace whet
