// Proves by refutation: the facts and the negated goal are shown to have no solution. Each product
// of atoms counts as an unknown of its own, which makes the system linear, and Fourier-Motzkin
// elimination refutes it. What linearisation loses is added back as needed: the definition of each
// atom, the two cases of each min and max, and inequalities multiplied by non-negative factors.

#include "compiler/ir/prover.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

namespace whet {
namespace {

constexpr size_t kMaxProofAtoms = 256;
constexpr size_t kMaxProofRows = 2000;
// About ten milliseconds. The proofs that real models need take under a hundredth of it.
constexpr int64_t kMaxWorkPerProof = 500'000;
// The cost of one step on an Index, in steps on a coefficient.
constexpr int64_t kIndexWork = 32;

// Inequalities over integers: coefficients . unknowns + constant >= 0.
class LinearSystem {
 public:
  LinearSystem(const std::set<Index>& inequalities, int64_t& work_left) : work_left_(work_left) {
    std::map<Index, size_t> columns;
    const auto column = [&](const Index::Term& term) {
      return columns.try_emplace(Index(Index::Term{1, term.factors}), columns.size()).first->second;
    };
    for (const Index& inequality : inequalities) {
      for (const Index::Term& term : inequality.terms()) column(term);
    }
    width_ = columns.size();
    work_left_ -= static_cast<int64_t>(inequalities.size() * (width_ + kIndexWork));
    for (const Index& inequality : inequalities) {
      if (work_left_ < 0) break;
      if (inequality.overflowed()) continue;
      std::vector<int64_t> row(width_);
      for (const Index::Term& term : inequality.terms()) row[column(term)] = term.coefficient;
      Add(std::move(row), inequality.constant_term());
    }
  }

  bool IsContradictory() {
    while (!contradiction_ && !rows_.empty() && rows_.size() <= kMaxProofRows && work_left_ >= 0) {
      Eliminate(CheapestColumn());
    }
    return contradiction_;
  }

 private:
  using Rows = std::map<std::vector<int64_t>, int64_t>;

  // The unknowns are integers, so a common factor can be divided out and the constant rounded down.
  void Add(std::vector<int64_t> row, int64_t constant) {
    int64_t factor = 0;
    for (const int64_t coefficient : row) factor = std::gcd(factor, coefficient);
    if (factor == 0) {
      contradiction_ = contradiction_ || constant < 0;
      return;
    }
    for (int64_t& coefficient : row) coefficient /= factor;
    constant = constant / factor - (constant % factor < 0 ? 1 : 0);
    int64_t& known = rows_.try_emplace(std::move(row), constant).first->second;
    known = std::min(known, constant);
  }

  // Elimination is exact where all lower or all upper bounds have the coefficient 1, so such
  // columns are preferred.
  size_t CheapestColumn() {
    work_left_ -= static_cast<int64_t>(width_ * rows_.size());
    std::pair<int64_t, size_t> best = {INT64_MAX, 0};
    for (size_t column = 0; column < width_; ++column) {
      int64_t count[2] = {0, 0};
      bool unit[2] = {true, true};
      for (const auto& [row, constant] : rows_) {
        if (row[column] == 0) continue;
        const int side = row[column] > 0 ? 1 : 0;
        ++count[side];
        unit[side] = unit[side] && std::abs(row[column]) == 1;
      }
      if (count[0] + count[1] == 0) continue;
      const int64_t growth = count[0] * count[1] - count[0] - count[1];
      best = std::min(best, {growth + (unit[0] || unit[1] ? 0 : 64), column});
    }
    return best.second;
  }

  void Eliminate(size_t column) {
    Rows lower;
    Rows upper;
    for (auto row = rows_.begin(); row != rows_.end();) {
      const int64_t coefficient = row->first[column];
      const auto current = row++;
      if (coefficient != 0) (coefficient > 0 ? lower : upper).insert(rows_.extract(current));
    }
    work_left_ -= static_cast<int64_t>(lower.size() * upper.size() * (width_ + kIndexWork));
    if (work_left_ < 0) return;
    for (const auto& below : lower) {
      for (const auto& above : upper) AddCombination(below, above, column);
    }
  }

  // A row that overflows is left out, which only makes the system weaker.
  void AddCombination(const Rows::value_type& below, const Rows::value_type& above, size_t column) {
    const int64_t factor = std::gcd(below.first[column], above.first[column]);
    const __int128_t p = -above.first[column] / factor;
    const __int128_t q = below.first[column] / factor;
    bool fits = true;
    const auto combine = [&](int64_t x, int64_t y) {
      const __int128_t sum = p * x + q * y;
      fits = fits && sum > -Index::kLimit && sum < Index::kLimit;
      return static_cast<int64_t>(sum);
    };
    std::vector<int64_t> row(width_);
    std::ranges::transform(below.first, above.first, row.begin(), combine);
    const int64_t constant = combine(below.second, above.second);
    if (fits) Add(std::move(row), constant);
  }

  int64_t& work_left_;
  size_t width_ = 0;
  Rows rows_;
  bool contradiction_ = false;
};

// What is left of `whole` without the factors of `part`, if it has them all and more.
std::optional<Index> Cofactor(const Index::Term& whole, const Index::Term& part) {
  if (part.factors.size() >= whole.factors.size()) return std::nullopt;
  const std::optional<Index::Term> rest = DivideTerm({1, whole.factors}, {1, part.factors});
  return rest ? std::optional(Index(*rest)) : std::nullopt;
}

class Refutation {
 public:
  Refutation(const SymbolRanges& symbols, int64_t& work_left)
      : symbols_(symbols), work_left_(work_left) {}

  void Assume(const Index& non_negative) {
    if (!rows_.insert(non_negative).second) return;
    work_left_ -= kIndexWork;
    for (const Index::Term& term : non_negative.terms()) {
      for (const AtomRef& atom : term.factors) {
        if (atoms_.size() < kMaxProofAtoms && atoms_.emplace(atom).second) Define(atom);
      }
    }
  }

  bool Succeeds() { return Refute(rows_, 0); }

 private:
  void Define(const AtomRef& atom) {
    const Index self(atom);
    const Index& a = atom->a;
    const Index& b = atom->b;
    switch (atom->kind) {
      case Atom::Kind::kVar:
        return AssumeBetween(0, self, a - 1);
      case Atom::Kind::kSymbol:
        if (const auto range = symbols_.find(atom->name); range != symbols_.end()) {
          if (range->second.open()) return Assume(self - range->second.lowest);
          return AssumeBetween(range->second.lowest, self, range->second.highest);
        }
        return Assume(self);
      case Atom::Kind::kDiv:
        if (NumericBounds(a, symbols_).lowest >= 0) AssumeBetween(0, self, a);
        return AssumeBetween(0, a - b * self, b - 1);
      case Atom::Kind::kMod:
        AssumeBetween(0, self, b - 1);
        return AssumeBetween(a, self + b * FloorDiv(a, b), a);
      case Atom::Kind::kMin:
      case Atom::Kind::kMax:
        const int sign = atom->kind == Atom::Kind::kMax ? 1 : -1;
        cases_.emplace_back((a - self) * sign, (b - self) * sign);
        Assume((self - a) * sign);
        return Assume((self - b) * sign);
    }
  }

  void AssumeBetween(const Index& lowest, const Index& value, const Index& highest) {
    Assume(value - lowest);
    Assume(highest - value);
  }

  bool Refute(const std::set<Index>& rows, size_t next_case) {
    const bool last = next_case == cases_.size();
    std::set<Index> all = rows;
    for (int rounds = last ? 2 : 1; work_left_ >= 0; --rounds) {
      if (LinearSystem(all, work_left_).IsContradictory()) return true;
      if (rounds == 0 || !AddProducts(rows, all)) break;
    }
    if (last || work_left_ < 0) return false;
    const auto refute_with = [&](const Index& choice) {
      all = rows;
      all.insert(choice);
      return Refute(all, next_case + 1);
    };
    return refute_with(cases_[next_case].first) && refute_with(cases_[next_case].second);
  }

  // If `all` contains the product i * N, adds each of `rows` that contains i, multiplied by N.
  bool AddProducts(const std::set<Index>& rows, std::set<Index>& all) {
    std::set<Index> products;
    for (const Index& row : all) {
      for (const Index::Term& term : row.terms()) {
        if (term.factors.size() > 1) products.emplace(Index::Term{1, term.factors});
      }
    }
    const size_t before = all.size();
    for (const Index& product : products) {
      if (work_left_ < 0 || all.size() > kMaxProofRows) break;
      for (const Index& row : rows) {
        for (const Index::Term& term : row.terms()) {
          work_left_ -= kIndexWork;
          const std::optional<Index> scale = Cofactor(product.terms()[0], term);
          if (!scale || NumericBounds(*scale, symbols_).lowest < 0) continue;
          work_left_ -= kIndexWork * std::ssize(row.terms());
          all.insert(row * *scale);
        }
      }
    }
    return all.size() > before;
  }

  const SymbolRanges& symbols_;
  int64_t& work_left_;
  std::set<Index> rows_;
  std::set<Index> atoms_;
  std::vector<std::pair<Index, Index>> cases_;  // In each, one of the two is >= 0.
};

}  // namespace

bool InequalityProver::Prove(const Index& goal, std::span<const Index> facts) {
  if (NumericBounds(goal, symbols_).lowest >= 0) return true;
  if (time_.IsSpent()) work_left_ = -1;
  for (size_t i = facts.size(); i-- > 0 && !exhausted();) {
    work_left_ -= kIndexWork;
    if (NumericBounds(goal - facts[i], symbols_).lowest >= 0) return true;
  }
  if (exhausted()) return false;
  work_left_ -= 8 * kIndexWork;
  if (ProveNonNegative(goal, symbols_)) return true;

  int64_t allowance = kMaxWorkPerProof;
  Refutation refutation(symbols_, allowance);
  refutation.Assume(-1 - goal);
  for (const Index& fact : facts) refutation.Assume(fact);
  const bool proved = refutation.Succeeds();
  work_left_ -= kMaxWorkPerProof - std::max<int64_t>(allowance, 0);
  if (proved) return true;
  // Each side of a minimum may be a fact, though too long for a refutation.
  const Atom* atom = goal.AsAtom();
  return atom != nullptr && atom->kind == Atom::Kind::kMin && Prove(atom->a, facts) &&
         Prove(atom->b, facts);
}

}  // namespace whet
