// A size is dropped only if the slack was evaluated there, or proved negative on a stretch or a
// residue class that holds it. What cannot be decided stays in the set, and is checked by each run.
#include "compiler/onnx/sizes/size_set.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// A period of both the cycle and the slack, if there is a short one.
std::optional<int64_t> JointPeriod(const Cycle& cycle, const Extent& slack) {
  const int64_t period = std::lcm(cycle.period, PeriodOfRoundings(slack));
  return period <= kLongestPeriod ? std::optional(period) : std::nullopt;
}

// Whether `goal` is 0 or more at all sizes in `range` that leave `residue` when divided by
// `period`.
bool ProveForResidue(const Extent& goal, const std::string& symbol, const Range& range,
                     int64_t period, int64_t residue) {
  const Range turns = {
      CeilDiv(range.lowest - residue, period).constant_term(),
      range.open() ? Range::kOpen : FloorDiv(range.highest - residue, period).constant_term()};
  const Extent size = period * Index::Symbol(symbol) + residue;
  return turns.lowest > turns.highest ||
         ProveNonNegative(Substitute(goal, {.symbols = {{symbol, size}}}), {{symbol, turns}});
}

size_t ShortestRepeat(const std::vector<bool>& pattern) {
  size_t length = 1;
  while (pattern.size() % length != 0 ||
         !std::equal(pattern.begin() + static_cast<ptrdiff_t>(length), pattern.end(),
                     pattern.begin())) {
    ++length;
  }
  return length;
}

// The shortest run that has every residue in `allowed`: all but the longest gap. REQUIRES: some is.
Cycle CoveringCycle(const std::vector<bool>& allowed) {
  const auto period = static_cast<int64_t>(ShortestRepeat(allowed));
  int64_t longest_gap = 0;
  int64_t first = 0;
  int64_t gap = 0;
  for (int64_t size = 0; size < 2 * period; ++size) {
    gap = allowed[size % period] ? 0 : gap + 1;
    if (gap <= longest_gap) continue;
    longest_gap = gap;
    first = size + 1;
  }
  return Cycle::Of(period, first, period - longest_gap);
}

// The upper end plays no part, so that open and closed ranges get the same cycle.
std::optional<Cycle> RestrictCycle(const SizeSet& set, const std::string& symbol,
                                   const Extent& slack) {
  const std::optional<int64_t> period = JointPeriod(set.cycle, slack);
  if (!period || PeriodOfRoundings(slack) == 1) return set.cycle;
  std::vector<bool> allowed(*period);
  for (int64_t residue = 0; residue < *period; ++residue) {
    allowed[residue] =
        set.cycle.Has(residue) &&
        !ProveForResidue(-1 - slack, symbol, {set.range.lowest, Range::kOpen}, *period, residue);
  }
  if (std::ranges::count(allowed, true) == 0) return std::nullopt;
  const Cycle cycle = CoveringCycle(allowed);
  for (int64_t residue = 0; residue < *period; ++residue) {
    if (cycle.Has(residue) && !set.cycle.Has(residue)) return set.cycle;
  }
  return cycle;
}

// Moves one end of a range inwards, past sizes at which a slack is negative.
class EndFinder {
 public:
  EndFinder(const Cycle& cycle, const std::string& symbol, const Extent& slack)
      : cycle_(cycle), symbol_(symbol), slack_(slack) {}

  // The first size from `from` to `to`, in either direction, that is not known to fail.
  std::optional<int64_t> Find(int64_t from, int64_t to) const {
    const int64_t direction = to >= from ? 1 : -1;
    const int64_t count = (to - from) * direction + 1;
    if (!Fails(from)) return from;
    int64_t failing = 1;  // So many sizes are known to fail.
    for (int64_t most = count; failing < most;) {
      const int64_t tried = failing + (most - failing + 1) / 2;
      if (FailsBetween(from, from + (tried - 1) * direction)) {
        failing = tried;
      } else {
        most = tried - 1;
      }
    }
    const int64_t last_tried = std::min(count, failing + kLongestPeriod);
    while (failing < last_tried && Fails(from + failing * direction)) ++failing;
    return failing < count ? std::optional(from + failing * direction) : std::nullopt;
  }

 private:
  bool Fails(int64_t size) const {
    return !cycle_.Has(size) || slack_.Evaluate({{symbol_, size}}) < 0;
  }

  bool FailsBetween(int64_t a, int64_t b) const {
    return ProveNonNegative(-1 - slack_, {{symbol_, {std::min(a, b), std::max(a, b)}}});
  }

  const Cycle& cycle_;
  const std::string& symbol_;
  const Extent& slack_;
};

bool HasOnlyDivisions(const Extent& extent) {
  return std::ranges::all_of(extent.terms(), [](const Index::Term& term) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1) return false;
    return !atom.has_operands() ||
           (atom.is_division() && atom.b.is_constant() && HasOnlyDivisions(atom.a));
  });
}

}  // namespace

int64_t PeriodOfRoundings(const Extent& extent) {
  int64_t period = 1;
  for (const Index::Term& term : extent.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (!atom->has_operands()) continue;
      const int64_t divisor = atom->is_division() ? atom->b.AsConstant().value_or(1) : 1;
      const int64_t inner = std::lcm(PeriodOfRoundings(atom->a), PeriodOfRoundings(atom->b));
      period = std::lcm(period, inner * std::min(divisor, kLongestPeriod + 1));
      if (period > kLongestPeriod) return kLongestPeriod + 1;
    }
  }
  return period;
}

Cycle Cycle::Of(int64_t period, int64_t first, int64_t count) {
  first = FloorMod(first, period).constant_term();
  return {period, first + count > period ? first - period : first, count};
}

Condition Cycle::Demand(const std::string& symbol, const std::string& reason) const {
  const int64_t last = first + count - 1;
  const std::string multiple = Cat("a multiple of ", period);
  std::string sizes;
  if (first > 0) {
    sizes = Cat(first, count > 1 ? Cat(" to ", last) : "", " more than ", multiple);
  } else {
    sizes = Cat(multiple, first < 0 ? Cat(", or up to ", -first, " less") : "",
                last > 0 ? Cat(", or up to ", last, " more") : "", count > 1 ? "," : "");
  }
  const Extent size = Index::Symbol(symbol);
  return {count - 1 - Phase(size), {{symbol, size}}, Cat("must be ", sizes, " ", reason)};
}

Range SizeSet::Ends() const {
  Range ends = range;
  if (!cycle.Has(ends.lowest)) {
    ends.lowest += cycle.period - cycle.Phase(ends.lowest).constant_term();
  }
  if (!ends.open() && !cycle.Has(ends.highest)) {
    ends.highest -= cycle.Phase(ends.highest).constant_term() - (cycle.count - 1);
  }
  return ends;
}

int64_t SizeSet::Nearest(int64_t size) const {
  const Range ends = Ends();
  size = std::clamp(size, ends.lowest, ends.highest);
  const auto [above, below] = SizeSet{{size, size}, cycle}.Ends();
  return above - size <= size - below ? above : below;
}

std::optional<SizeSet> Restrict(SizeSet set, const std::string& symbol, const Extent& slack) {
  const std::optional<Cycle> cycle = RestrictCycle(set, symbol, slack);
  if (!cycle) return std::nullopt;
  set.cycle = *cycle;
  const Range ends = set.Ends();
  const int64_t top =
      ends.open() ? SizeSet{{0, kMaxOpenSize}, *cycle}.Ends().highest : ends.highest;
  if (ends.lowest > top) return std::nullopt;
  const EndFinder finder(*cycle, symbol, slack);
  const std::optional<int64_t> lowest = finder.Find(ends.lowest, top);
  if (!lowest) return std::nullopt;
  const std::optional<int64_t> highest = finder.Find(top, *lowest);
  if (!highest) return std::nullopt;
  if (*lowest > ends.lowest) set.range.lowest = *lowest;
  // A condition that only thins out the sizes near the limit gives an open range no end.
  if (*highest < (ends.open() ? top / 2 : top)) set.range.highest = *highest;
  const Range left = set.Ends();
  return left.lowest <= left.highest ? std::optional(set) : std::nullopt;
}

bool HoldsThroughout(const SizeSet& set, const std::string& symbol, const Extent& slack) {
  const int64_t period = JointPeriod(set.cycle, slack).value_or(1);
  for (int64_t residue = 0; residue < period; ++residue) {
    const bool occurs = period == 1 || set.cycle.Has(residue);
    if (occurs && !ProveForResidue(slack, symbol, set.Ends(), period, residue)) return false;
  }
  return true;
}

bool DifferByRounding(const std::string& symbol, const Extent& a, const Extent& b) {
  const int64_t period = std::lcm(PeriodOfRoundings(a), PeriodOfRoundings(b));
  if (period > kLongestPeriod || !HasOnlyDivisions(a) || !HasOnlyDivisions(b)) return false;
  const auto at = [&](const Extent& extent, int64_t size) {
    return extent.Evaluate({{symbol, size}});
  };
  const int64_t growth = at(a, period) - at(a, 0);
  if (growth <= 0 || growth != at(b, period) - at(b, 0)) return false;
  for (int64_t size = 0; size < period; ++size) {
    if (at(a, size) == at(b, size)) return true;
  }
  return false;
}

}  // namespace whet::importer
