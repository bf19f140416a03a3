#include "compiler/schedule/remainders.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

namespace whet {

int64_t KnownDivisor(const Index& index) {
  int64_t divisor = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    int64_t factor = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      if (atom->kind != Atom::Kind::kMin && atom->kind != Atom::Kind::kMax) continue;
      factor *= std::gcd(KnownDivisor(atom->a), KnownDivisor(atom->b));
    }
    divisor = std::gcd(divisor, factor);
  }
  return std::abs(divisor);
}

Remainders RemaindersOf(int64_t size, int64_t lanes, int64_t divisor) {
  const int64_t unit = std::gcd(size, divisor);  // Of what is left over.
  if (unit == size) return {};
  Remainders remainders{.masked = lanes > 1};
  const auto most = static_cast<uint64_t>((size - unit) / lanes);
  const int64_t smallest = std::max(remainders.masked ? 2 * lanes : 1, unit & -unit);
  for (int64_t part = lanes * static_cast<int64_t>(std::bit_floor(most)); part >= smallest;
       part /= 2) {
    remainders.sizes.push_back(part);
  }
  return remainders;
}

}  // namespace whet
