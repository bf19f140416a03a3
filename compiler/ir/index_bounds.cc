#include "compiler/ir/index_bounds.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/ir/limits.h"
#include "compiler/ir/saturate.h"

namespace whet {
namespace {

using internal::IsSaturated;
using internal::SaturatingAdd;
using internal::SaturatingDivide;
using internal::SaturatingModulo;
using internal::SaturatingMultiply;

constexpr Range kUnbounded{-Index::kLimit, Index::kLimit};

Range MultiplyRanges(const Range& a, const Range& b) {
  const auto [lowest, highest] = std::minmax(
      {SaturatingMultiply(a.lowest, b.lowest), SaturatingMultiply(a.lowest, b.highest),
       SaturatingMultiply(a.highest, b.lowest), SaturatingMultiply(a.highest, b.highest)});
  return {lowest, highest};
}

// An end that is unbounded stays so. One that merely grew too large is still a valid bound.
Range AddRanges(const Range& a, const Range& b) {
  const bool open_below = a.lowest == -Index::kLimit || b.lowest == -Index::kLimit;
  const bool open_above = a.highest == Index::kLimit || b.highest == Index::kLimit;
  return {open_below ? -Index::kLimit : internal::Saturate(a.lowest + b.lowest),
          open_above ? Index::kLimit : internal::Saturate(a.highest + b.highest)};
}

Range AtomRange(const Atom& atom, const SymbolRanges& symbols) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto found = symbols.find(atom.name);
    return found == symbols.end() ? Range{0, Index::kLimit} : found->second;
  }
  const Range a = NumericBounds(atom.a, symbols);
  if (atom.kind == Atom::Kind::kVar) return {0, std::max<int64_t>(0, SaturatingAdd(a.highest, -1))};
  const Range b = NumericBounds(atom.b, symbols);
  if (atom.kind == Atom::Kind::kMin) {
    return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
  }
  if (atom.kind == Atom::Kind::kMax) {
    return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  }
  const int64_t least = std::max<int64_t>(b.lowest, 1);
  const int64_t most = std::max<int64_t>(b.highest, 1);
  if (atom.kind == Atom::Kind::kMod) {
    const int64_t highest = SaturatingAdd(most, -1);
    return {0, a.lowest >= 0 ? std::min(a.highest, highest) : highest};
  }
  const int64_t lowest = a.lowest == Index::kLimit ? 0 : a.lowest;
  const int64_t highest = a.highest == -Index::kLimit ? 0 : a.highest;
  return {SaturatingDivide(lowest, lowest < 0 ? least : most),
          SaturatingDivide(highest, highest < 0 ? most : least)};
}

bool UsesAny(const Index& index, const std::map<Var, Interval>& ranges) {
  return std::ranges::any_of(ranges, [&](const auto& range) { return index.Uses(range.first); });
}

std::optional<Interval> SumBounds(const Index& index, const std::map<Var, Interval>& ranges);

std::optional<Interval> AtomBounds(const AtomRef& atom, const std::map<Var, Interval>& ranges) {
  if (atom->kind == Atom::Kind::kVar) return ranges.at(Var(atom));
  const std::optional<Interval> a = SumBounds(atom->a, ranges);
  const std::optional<Interval> b = SumBounds(atom->b, ranges);
  if (!b) return std::nullopt;
  const bool fixed_divisor = b->lowest == b->highest;
  if (atom->kind == Atom::Kind::kMod) {
    const Index& divisor = b->highest;
    if (a && fixed_divisor && FloorDiv(a->lowest, divisor) == FloorDiv(a->highest, divisor)) {
      return Interval{FloorMod(a->lowest, divisor), FloorMod(a->highest, divisor)};
    }
    return Interval{0, divisor - 1};
  }
  if (!a) return std::nullopt;
  if (atom->kind == Atom::Kind::kMin) {
    return Interval{Min(a->lowest, b->lowest), Min(a->highest, b->highest)};
  }
  if (atom->kind == Atom::Kind::kMax) {
    return Interval{Max(a->lowest, b->lowest), Max(a->highest, b->highest)};
  }
  if (fixed_divisor) {
    return Interval{FloorDiv(a->lowest, b->lowest), FloorDiv(a->highest, b->lowest)};
  }
  return Interval{Min(a->lowest, 0), Max(a->highest, 0)};
}

std::optional<Interval> TermBounds(const Index::Term& term, const std::map<Var, Interval>& ranges) {
  Index fixed = 1;
  std::optional<Interval> varying;
  for (const AtomRef& atom : term.factors) {
    if (!UsesAny(Index(atom), ranges)) {
      fixed = fixed * Index(atom);
      continue;
    }
    const std::optional<Interval> next = AtomBounds(atom, ranges);
    if (!next) return std::nullopt;
    if (!varying) {
      varying = next;
    } else if (ProveNonNegative(varying->lowest) && ProveNonNegative(next->lowest)) {
      varying = {varying->lowest * next->lowest, varying->highest * next->highest};
    } else {
      return std::nullopt;
    }
  }
  if (!varying) return Interval{Index(term), Index(term)};
  if (!ProveNonNegative(fixed)) return std::nullopt;
  const Index scale = fixed * term.coefficient;
  if (term.coefficient < 0) std::swap(varying->lowest, varying->highest);
  return Interval{scale * varying->lowest, scale * varying->highest};
}

std::optional<Interval> SumBounds(const Index& index, const std::map<Var, Interval>& ranges) {
  Interval sum{index.constant_term(), index.constant_term()};
  for (const Index::Term& term : index.terms()) {
    const std::optional<Interval> bounds = TermBounds(term, ranges);
    if (!bounds) return std::nullopt;
    sum = {sum.lowest + bounds->lowest, sum.highest + bounds->highest};
  }
  return sum;
}

// A lower bound that is tighter for products. Each atom is rewritten as its lowest value plus a
// non-negative rest, and the result is multiplied out. That shows s * t - t >= 0 for s >= 1.
int64_t LowestWithAtomsShifted(const Index& index, const SymbolRanges& symbols) {
  constexpr size_t kMostFactors = 6;  // Each doubles the number of terms.
  const auto degree = [](const Index::Term& term) { return term.factors.size(); };
  const size_t most =
      index.is_constant() ? 0 : degree(*std::ranges::max_element(index.terms(), {}, degree));
  if (most < 2 || most > kMostFactors) return NumericBounds(index, symbols).lowest;
  std::map<Index, Index> shifted;
  SymbolRanges rests;
  Index sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    Index product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      const auto [found, is_new] = shifted.try_emplace(Index(atom));
      if (is_new) {
        const Range range = AtomRange(*atom, symbols);
        const int64_t shift = std::max<int64_t>(range.lowest, 0);
        const std::string name = std::to_string(rests.size());
        rests[name] = {range.lowest - shift, SaturatingAdd(range.highest, -shift)};
        found->second = Index::Symbol(name) + shift;
      }
      product = product * found->second;
    }
    sum = sum + product;
  }
  return NumericBounds(sum, rests).lowest;
}

// The value with each symbol at a moderate size, and each variable `halves` of the way through its
// range. Nothing if that is no valid point: a range is empty, a divisor is not positive, or a
// number is too large.
std::optional<int64_t> SampleValue(const Index& index, const SymbolRanges& symbols, int halves);

std::optional<int64_t> SampleValue(const Atom& atom, const SymbolRanges& symbols, int halves) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const Range range = AtomRange(atom, symbols);
    if (range.lowest > range.highest) return std::nullopt;
    return std::clamp<int64_t>(97, range.lowest, range.highest);
  }
  const std::optional<int64_t> a = SampleValue(atom.a, symbols, halves);
  const std::optional<int64_t> b = SampleValue(atom.b, symbols, halves);
  if (!a || !b) return std::nullopt;
  if (atom.kind == Atom::Kind::kVar) {
    return *a > 0 ? std::optional((*a - 1) * halves / 2) : std::nullopt;
  }
  if (!atom.is_division()) return atom.kind == Atom::Kind::kMin ? std::min(a, b) : std::max(a, b);
  if (*b <= 0) return std::nullopt;
  return atom.kind == Atom::Kind::kDiv ? SaturatingDivide(*a, *b) : SaturatingModulo(*a, *b);
}

std::optional<int64_t> SampleValue(const Index& index, const SymbolRanges& symbols, int halves) {
  int64_t sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      const std::optional<int64_t> factor = SampleValue(*atom, symbols, halves);
      if (!factor) return std::nullopt;
      product = SaturatingMultiply(product, *factor);
    }
    sum = SaturatingAdd(sum, product);
  }
  return IsSaturated(sum) ? std::nullopt : std::optional(sum);
}

// Most proofs that simplification asks for cannot succeed, and those are the ones that take long.
bool HasCounterexample(const Index& index, const SymbolRanges& symbols) {
  return std::ranges::any_of(std::array{0, 1, 2}, [&](int halves) {
    return SampleValue(index, symbols, halves).value_or(0) < 0;
  });
}

// Proves an index non-negative by replacing it with ever simpler lower bounds.
class Prover {
 public:
  explicit Prover(const SymbolRanges& symbols) : symbols_(symbols) {}

  bool Prove(const Index& index) {
    if (index.overflowed()) return false;
    const Range range = NumericBounds(index, symbols_);
    if (range.lowest >= 0) return true;
    for (const Index::Term& term : index.terms())
      steps_left_ -= static_cast<int>(term.factors.size());
    if (range.highest < 0 || steps_left_ < 0) return false;
    return ByShifting(index) || ByStrides(index) || ByRemovingAnAtom(index) ||
           ByRemovingVars(index);
  }

 private:
  bool ByRemovingAnAtom(const Index& index) {
    for (const Index::Term& term : index.terms()) {
      for (size_t i = 0; i < term.factors.size(); ++i) {
        if (steps_left_ < 0) return false;
        if (!term.factors[i]->has_operands()) continue;
        Index::Term others = term;
        others.factors.erase(others.factors.begin() + static_cast<ptrdiff_t>(i));
        const Index scale(std::move(others));
        const Range sign = NumericBounds(scale, symbols_);
        if (sign.lowest < 0 && sign.highest > 0) continue;
        const bool rising = sign.lowest >= 0;
        if (WithoutAtom(index - Index(term), scale, *term.factors[i], rising)) return true;
      }
    }
    return false;
  }

  // Proves rest + scale * atom >= 0. `rising` says that scale >= 0, and otherwise scale <= 0.
  bool WithoutAtom(const Index& rest, const Index& scale, const Atom& atom, bool rising) {
    const auto with = [&](const Index& value) { return Prove(rest + scale * value); };
    if (atom.kind == Atom::Kind::kMod) {
      if (rising) return Prove(rest);
      return with(atom.b - 1) || (Prove(atom.a) && with(atom.a));
    }
    if (atom.kind == Atom::Kind::kDiv) {
      // b * (a / b) lies between a - b + 1 and a, and a multiple of b above -b is not negative.
      const Index multiple = rising ? atom.a - atom.b + 1 : atom.a;
      return Prove(atom.b * rest + scale * multiple + atom.b - 1);
    }
    const bool either = rising == (atom.kind == Atom::Kind::kMax);
    return either ? with(atom.a) || with(atom.b) : with(atom.a) && with(atom.b);
  }

  bool ByRemovingVars(const Index& index) {
    std::set<Var> vars;
    index.CollectVars(vars);
    if (vars.empty()) return false;
    const std::optional<Interval> bounds = Bounds(index);
    return bounds && Prove(bounds->lowest);
  }

  bool ByShifting(const Index& index) const { return LowestWithAtomsShifted(index, symbols_) >= 0; }

  // Multiplied out, i * (h - 2) has terms of both signs. But the stride h - 2 may have a known
  // sign, which tells at which end of the range of i the index is lowest.
  bool ByStrides(Index index) {
    std::set<Var> vars;
    index.CollectVars(vars);
    const auto has_long_stride = [&](const Var& var) {
      const Index stride = index.StrideOf(var).value_or(0);
      return stride.terms().size() + (stride.constant_term() != 0 ? 1 : 0) > 1;
    };
    if (std::ranges::none_of(vars, has_long_stride)) return false;
    for (const Var& var : vars) {
      const std::optional<Index> stride = index.StrideOf(var);
      if (!stride) return false;
      const bool rising = ByShifting(*stride);
      if (!rising && !ByShifting(-*stride)) return false;
      index = index + *stride * ((rising ? 0 : var.extent() - 1) - var);
      steps_left_ -= 1;
      if (std::ssize(index.terms()) > steps_left_) return false;
    }
    return Prove(index);
  }

  const SymbolRanges& symbols_;
  int steps_left_ = 256;
};

}  // namespace

std::optional<Interval> Bounds(const Index& index, const std::map<Var, Interval>& ranges) {
  // One call's bounds are the next one's ranges, so they must not grow without limit.
  const auto is_small = [](const Index& end) {
    return MeasureIndex(end).ok() && Magnitude(end) <= kMaxGeneratedMagnitude;
  };
  std::optional<Interval> bounds = SumBounds(index, ranges);
  return bounds && is_small(bounds->lowest) && is_small(bounds->highest) ? bounds : std::nullopt;
}

std::optional<Interval> Bounds(const Index& index) {
  std::set<Var> vars;
  index.CollectVars(vars);
  std::map<Var, Interval> ranges;
  for (const Var& var : vars) ranges.emplace(var, Interval{0, var.extent() - 1});
  return SumBounds(index, ranges);
}

Range NumericBounds(const Index& index, const SymbolRanges& symbols) {
  if (IsSaturated(index.constant_term())) return kUnbounded;
  Range sum{index.constant_term(), index.constant_term()};
  for (const Index::Term& term : index.terms()) {
    if (IsSaturated(term.coefficient)) return kUnbounded;
    Range product{term.coefficient, term.coefficient};
    for (const AtomRef& atom : term.factors) {
      product = MultiplyRanges(product, AtomRange(*atom, symbols));
    }
    sum = AddRanges(sum, product);
  }
  return sum;
}

bool ProveNonNegative(const Index& index, const SymbolRanges& symbols) {
  // A proof constructs indices, whose simplification calls for more proofs. Deeply nested proofs
  // use numeric bounds only.
  thread_local int depth = 0;
  if (depth >= 2) return NumericBounds(index, symbols).lowest >= 0;
  if (HasCounterexample(index, symbols)) return false;
  ++depth;
  const bool proved = Prover(symbols).Prove(index);
  --depth;
  return proved;
}

}  // namespace whet
