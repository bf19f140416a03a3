// Division, modulo, min and max of indices, simplified from the variables' ranges.
//
// Reshapes and tiling make many divisions, and nearly all cancel. One that is left costs a gather
// where there could have been a vector load.
#include <algorithm>
#include <numeric>

#include "compiler/ir/index.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/saturate.h"

namespace whet {
namespace {

using Term = Index::Term;

Index MakeAtom(Atom::Kind kind, const Index& a, const Index& b) {
  return Index(std::make_shared<const Atom>(Atom{kind, 0, "", a, b}));
}

// The terms of `index`, with its constant as one that has no factors.
std::vector<Term> AllTerms(const Index& index) {
  std::vector<Term> terms = index.terms();
  if (index.constant_term() != 0) terms.push_back({index.constant_term(), {}});
  return terms;
}

size_t TermCount(const Index& index) {
  return index.terms().size() + (index.constant_term() != 0 ? 1 : 0);
}

bool TakeFactor(Term& term, const AtomRef& factor) {
  const auto found = std::ranges::find_if(term.factors, [&](const AtomRef& atom) {
    return atom == factor || (atom->kind == factor->kind && Index(atom) == Index(factor));
  });
  if (found == term.factors.end()) return false;
  term.factors.erase(found);
  return true;
}

Term CommonDivisor(Term a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  for (const AtomRef& factor : b.factors) {
    if (TakeFactor(a, factor)) common.factors.push_back(factor);
  }
  return common;
}

// a = quotient * b + rest, with no claim about the range of `rest`.
struct Multiple {
  Index quotient;
  Index rest;
};

Multiple TakeMultiple(const Index& a, const Index& b) {
  Multiple split{0, a};
  const std::vector<Term> divisor = AllTerms(b);
  const Term& lead =
      *std::ranges::max_element(divisor, {}, [](const Term& term) { return term.factors.size(); });
  for (size_t i = 0; i < split.rest.terms().size();) {
    const std::optional<Term> quotient = DivideTerm(split.rest.terms()[i++], lead);
    if (!quotient) continue;
    const Index rest = split.rest - Index(*quotient) * b;
    if (TermCount(rest) >= TermCount(split.rest)) continue;
    split = {split.quotient + Index(*quotient), rest};
    i = 0;
  }
  if (b.is_constant()) {
    const int64_t whole = internal::SaturatingDivide(split.rest.constant_term(), b.constant_term());
    split = {split.quotient + whole, split.rest - b * whole};
  }
  return split;
}

// a / b, if the ranges leave it one possible value. Takes b to be positive.
std::optional<int64_t> KnownQuotient(const Index& a, const Index& b) {
  if (a == 0 || a == -1) return a.constant_term();
  if (const std::optional<int64_t> divisor = b.AsConstant()) {
    const Range range = NumericBounds(a);
    const int64_t quotient = internal::SaturatingDivide(range.lowest, *divisor);
    const bool same = quotient == internal::SaturatingDivide(range.highest, *divisor);
    return same && !internal::IsSaturated(quotient) ? std::optional(quotient) : std::nullopt;
  }
  return ProveNonNegative(a) && ProveNonNegative(b - 1 - a) ? std::optional<int64_t>(0)
                                                            : std::nullopt;
}

// a = unit * high + low with 0 <= low < unit, and b = unit * count.
struct Digits {
  Index unit;
  Index count;
  Index high;
  Index low;
};

// Finds low-order terms that cannot affect the quotient, such as `lane` in (16 * t + lane) / 64.
std::optional<Digits> SplitDigits(const Index& a, const Index& b) {
  if (TermCount(b) != 1) return std::nullopt;
  const Term divisor = AllTerms(b)[0];
  for (const Term& term : a.terms()) {
    const Term common = CommonDivisor(term, divisor);
    const Index unit(common);
    const std::optional<Term> count = DivideTerm(divisor, common);
    if (!count || unit == 1 || unit == b || !ProveNonNegative(unit)) continue;
    const Multiple split = TakeMultiple(a, unit);
    if (const std::optional<int64_t> carry = KnownQuotient(split.rest, unit)) {
      return Digits{unit, Index(*count), split.quotient + *carry, split.rest - unit * *carry};
    }
  }
  return std::nullopt;
}

const Atom* SoleFactor(const Term& term, Atom::Kind kind) {
  return term.factors.size() == 1 && term.factors[0]->kind == kind ? term.factors[0].get()
                                                                   : nullptr;
}

std::optional<Index> ExactQuotient(const Index& a, const Index& b) {
  const Multiple split = TakeMultiple(a, b);
  return split.rest == 0 ? std::optional(split.quotient) : std::nullopt;
}

bool IsNeverPositive(const Index& divisor) {
  return divisor.is_constant() && divisor.constant_term() <= 0;
}

// Whether `rewritten` may take the place of `index`. Rules that undo a division multiply what was
// under it, and must stop before that overflows.
bool StaysSmall(const Index& rewritten, const Index& index) {
  const double magnitude = Magnitude(rewritten);
  return magnitude <= kMaxGeneratedMagnitude ||
         (magnitude <= Magnitude(index) && !rewritten.overflowed());
}

int DivisionCount(const Index& index) {
  int count = 0;
  for (const Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (!atom->is_division()) continue;
      count += 1 + DivisionCount(atom->a);
    }
  }
  return count;
}

// Writes each a % b as a - b * (a / b), in which form neighbouring digits cancel.
Index ExpandModulos(const Index& index) {
  Index sum = index.constant_term();
  for (const Term& term : index.terms()) {
    Index product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      product =
          product * (atom->kind == Atom::Kind::kMod ? atom->a - atom->b * FloorDiv(atom->a, atom->b)
                                                    : Index(atom));
    }
    sum = sum + product;
  }
  return sum;
}

// Undoes ExpandModulos wherever that gives fewer terms, since a modulo is easier to bound.
Index ContractModulos(const Index& index) {
  for (const Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind != Atom::Kind::kDiv) continue;
      const std::optional<Index> scale = ExactQuotient(Index(term), Index(atom) * atom->b);
      if (!scale) continue;
      const Index other = index - Index(term) + *scale * (atom->a - FloorMod(atom->a, atom->b));
      if (other.terms().size() < index.terms().size()) return ContractModulos(other);
    }
  }
  return index;
}

Index Extremum(Atom::Kind kind, const Index& a, const Index& b) {
  const bool is_min = kind == Atom::Kind::kMin;
  if (a.is_constant() && b.is_constant()) return (a < b) == is_min ? a : b;
  if (!a.overflowed() && !b.overflowed()) {
    if (ProveNonNegative(b - a)) return is_min ? a : b;
    if (ProveNonNegative(a - b)) return is_min ? b : a;
  }
  return b < a ? MakeAtom(kind, a, b) : MakeAtom(kind, b, a);
}

}  // namespace

std::optional<Term> DivideTerm(Term term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomRef& factor : divisor.factors) {
    if (!TakeFactor(term, factor)) return std::nullopt;
  }
  return term;
}

Index FloorDiv(const Index& a, const Index& b) {
  if (IsNeverPositive(b)) return 0;
  if (a.overflowed() || b.overflowed()) return Index::kLimit;
  const auto [quotient, rest] = TakeMultiple(a, b);
  if (const std::optional<int64_t> known = KnownQuotient(rest, b)) return quotient + *known;
  if (const std::optional<Digits> digits = SplitDigits(rest, b)) {
    return quotient + FloorDiv(digits->high, digits->count);
  }
  for (const Term& term : rest.terms()) {
    const Atom* inner = SoleFactor(term, Atom::Kind::kDiv);
    if (inner == nullptr || term.coefficient != 1) continue;
    const Index dividend = inner->a + (rest - Index(term)) * inner->b;
    const Index divisor = inner->b * b;
    if (StaysSmall(dividend, rest) && StaysSmall(divisor, rest)) {
      return quotient + FloorDiv(dividend, divisor);
    }
  }
  if (const Atom* inner = rest.AsAtom(); inner != nullptr && inner->kind == Atom::Kind::kMod) {
    if (const std::optional<Index> count = ExactQuotient(inner->b, b)) {
      return quotient + FloorMod(FloorDiv(inner->a, b), *count);
    }
  }
  return quotient + MakeAtom(Atom::Kind::kDiv, rest, b);
}

Index FloorMod(const Index& a, const Index& b) {
  if (IsNeverPositive(b)) return 0;
  if (a.overflowed() || b.overflowed()) return Index::kLimit;
  const Index rest = TakeMultiple(a, b).rest;
  if (const std::optional<int64_t> known = KnownQuotient(rest, b)) return rest - b * *known;
  for (const Term& term : rest.terms()) {
    const Atom* inner = SoleFactor(term, Atom::Kind::kMod);
    if (inner == nullptr || !ExactQuotient(inner->b * term.coefficient, b)) continue;
    const Index dividend = rest - Index(term) + inner->a * term.coefficient;
    if (StaysSmall(dividend, rest)) return FloorMod(dividend, b);
  }
  if (const std::optional<Digits> digits = SplitDigits(rest, b)) {
    return digits->unit * FloorMod(digits->high, digits->count) + digits->low;
  }
  return MakeAtom(Atom::Kind::kMod, rest, b);
}

Index CeilDiv(const Index& a, const Index& b) { return FloorDiv(a + b - 1, b); }
Index Min(const Index& a, const Index& b) { return Extremum(Atom::Kind::kMin, a, b); }
Index Max(const Index& a, const Index& b) { return Extremum(Atom::Kind::kMax, a, b); }

Index Flatten(std::span<const Index> indices, const Shape& shape) {
  Index offset;
  for (size_t i = 0; i < indices.size(); ++i) offset = offset * shape[i] + indices[i];
  const int divisions = DivisionCount(offset);
  if (divisions < 2) return offset;
  const Index expanded = ExpandModulos(offset);
  if (expanded.overflowed()) return offset;
  const Index joined = ContractModulos(expanded);
  return DivisionCount(joined) < divisions && StaysSmall(joined, offset) ? joined : offset;
}

std::vector<Index> Unflatten(const Index& offset, const Shape& shape) {
  std::vector<Index> indices(shape.size());
  Extent stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const Index quotient = FloorDiv(offset, stride);
    indices[i] = i == 0 && shape[i] != 1 ? quotient : FloorMod(quotient, shape[i]);
    stride = stride * shape[i];
  }
  return indices;
}

}  // namespace whet
