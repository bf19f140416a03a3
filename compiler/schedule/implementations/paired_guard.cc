#include "compiler/schedule/implementations/paired_guard.h"

#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

namespace whet {
namespace {

// The t of the header. Normally distributed weights then need rows whose mean magnitude is a fifth
// of their root mean square. It is over a half after a ReLU.
constexpr double kSmallWeight = 1.0 / 16;
// The least mean magnitude of the terms. The rounding of pairs of ordinary size is then well within
// the bound. The surplus is rounded with each term, like a term of a plain sum, and counts so.
constexpr double kLeastTerms = 1.0 / 1024;
// With sums of squares from one over this up to it, nothing in a row's scaling leaves the range.
constexpr double kMostSquares = 0x1p100;
// A column is scaled no further. Plain terms underflow sooner by the factor that it is scaled down.
constexpr double kLargestUnit = 0x1p16;
constexpr double kSmallestUnit = 0x1p-120;
// Weights that are all multiples of one over this, or of as fine a part of their own size, were
// made by hand. Their plain sums are often exact, so the column fails.
constexpr double kRoundSteps = 256;

constexpr double kNever = std::numeric_limits<double>::infinity();

Expr Real(double value) { return Literal(Type::kF32, value); }
Expr Abs(const Expr& value) { return Unary(Op::kAbs, value); }
Expr IsZero(const Expr& value) { return Binary(Op::kEq, value, Real(0)); }
Expr IsBetween(const Expr& value, double least, double most) {
  return Binary(Op::kAnd, Binary(Op::kLe, Real(least), value), Binary(Op::kLe, value, Real(most)));
}

// values[kind]. The choice costs nothing once the kind is unrolled.
Expr OfKind(const Index& kind, const std::vector<Expr>& values) {
  Expr value = values.back();
  for (int i = static_cast<int>(values.size()) - 2; i >= 0; --i) {
    value = When({i - kind}, values[i], value);
  }
  return value;
}

std::vector<Index> Prefixed(const Index& first, std::span<const Index> rest) {
  std::vector<Index> all = {first};
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Expr SumOver(int64_t count, const std::function<Expr(const Index&)>& term) {
  const Var var("k", count);
  return Reduce(Op::kSum, {var}, term(var));
}

// The root mean square to which rows are scaled, and columns within a factor of the root of 2. The
// magnitudes of a column then add up to at most 1, so no plain sum overflows before its result
// does.
double CommonSize(int64_t terms) { return 1 / (std::numbers::sqrt2 * static_cast<double>(terms)); }

class ColumnScaler {
 public:
  ColumnScaler(const Program& program, const Stage& weights)
      : program_(program),
        weights_(weights),
        terms_(weights.tensor.shape[0].constant_term()),
        columns_(weights.tensor.shape.begin() + 1, weights.tensor.shape.end()) {}

  PairedColumns Run() const {
    const Stage wanted = WantedUnits();
    const Stage units = ExactUnits(wanted.tensor);
    const Stage scaled = MakeStage(Name("_scaled"), weights_.tensor.shape, [&](const auto& at) {
      const Expr unit = Read(units.tensor, {at.begin() + 1, at.end()});
      return Read(weights_.tensor, at) / Select(IsZero(unit), Real(1), unit);
    });
    const Stage needs = Needs(scaled.tensor, units.tensor);
    return {{weights_, wanted, units, scaled},
            {needs, Facts(scaled.tensor, units.tensor, needs.tensor)}};
  }

 private:
  using Column = std::vector<Index>;

  std::string Name(const std::string& suffix) const {
    return UnusedName(program_, weights_.tensor.name + suffix);
  }

  Expr OverWeights(const Tensor& tensor, const Column& column,
                   const std::function<Expr(const Expr&)>& term) const {
    return SumOver(terms_, [&](const Index& k) { return term(Read(tensor, Prefixed(k, column))); });
  }

  Expr OverPairs(const Tensor& tensor, const Column& column,
                 const std::function<Expr(const Expr&)>& term) const {
    return SumOver(terms_ / kPairedGroup, [&](const Index& group) {
      const Index first = group * kPairedGroup;
      return term(Read(tensor, Prefixed(first, column)) *
                  Read(tensor, Prefixed(first + 1, column)));
    });
  }

  // The nearest powers of two. The exponential is within the last bits of one, and bf16 has none of
  // those.
  Stage WantedUnits() const {
    return MakeStage(Name("_wanted"), columns_, [&](const Column& column) {
      const Expr squares = OverWeights(weights_.tensor, column, [](const Expr& weight) {
        const Expr wide = Cast(Type::kF64, weight);
        return wide * wide;
      });
      const double norm = CommonSize(terms_) * std::sqrt(static_cast<double>(terms_));
      const Expr ideal = Cast(Type::kF32, Unary(Op::kSqrt, squares)) / Real(norm);
      const Expr exponent = Unary(Op::kRound, Unary(Op::kLog, ideal) * Real(std::numbers::log2e));
      const Expr power = Unary(Op::kExp, exponent * Real(std::numbers::ln2));
      return Cast(Type::kF32, Cast(Type::kBF16, power));
    });
  }

  // The same, but 0 for a column that is left as it is, since its scaling could not be undone.
  Stage ExactUnits(const Tensor& wanted) const {
    return MakeStage(Name("_units"), columns_, [&](const Column& column) {
      const Expr unit = Read(wanted, column);
      const Expr losses = OverWeights(weights_.tensor, column, [&](const Expr& weight) {
        return Select(Binary(Op::kEq, weight / unit * unit, weight), Real(0), Real(1));
      });
      return Select(Binary(Op::kAnd, IsZero(losses), IsBetween(unit, kSmallestUnit, kLargestUnit)),
                    unit, Real(0));
    });
  }

  // A column of zeros needs only rows that are finite, and is the only one whose need is negative.
  Stage Needs(const Tensor& scaled, const Tensor& units) const {
    const auto terms = static_cast<double>(terms_);
    const double size = CommonSize(terms_);
    return MakeStage(Name("_needs"), columns_, [&](const Column& column) {
      const Expr shortfall = OverWeights(scaled, column, [&](const Expr& weight) {
        const Expr gap =
            Binary(Op::kMax, Real(kSmallWeight) - Abs(weight) * Real(1 / size), Real(0));
        return gap * gap;
      });
      const Expr need =
          Real(kLeastTerms) + Unary(Op::kSqrt, shortfall / Real(terms)) +
          OverPairs(scaled, column, Abs) / Real(size * size * terms * kPairedErrorGrowth);
      const Expr unit = Read(units, column);
      const Expr steps =
          Binary(Op::kMax, unit, Real(std::exp2(std::floor(-std::log2(size))))) * Real(kRoundSteps);
      const Expr fractions = OverWeights(scaled, column, [&](const Expr& weight) {
        return Abs(weight * steps - Unary(Op::kFloor, weight * steps));
      });
      const Expr fails = Binary(Op::kOr, IsZero(unit), IsZero(fractions));
      return Select(IsZero(OverWeights(scaled, column, Abs)), Real(-1),
                    Select(fails, Real(kNever), need));
    });
  }

  // The unit of a column of zeros is 0, and its surplus makes the sum positive: the result is +0.
  Stage Facts(const Tensor& scaled, const Tensor& units, const Tensor& needs) const {
    const Shape shape = Prefixed(int{PairedColumns::kFactCount}, columns_);
    return MakeStage(Name("_facts"), shape, [&](const std::vector<Index>& at) {
      const Column column(at.begin() + 1, at.end());
      const Expr unit = Read(units, column);
      const Expr need = Read(needs, column);
      const Expr empty = Binary(Op::kLt, need, Real(0));
      const Expr surplus = OverPairs(scaled, column, std::identity());
      return OfKind(at[0], {Select(empty, Real(0), Select(IsZero(unit), Real(1), unit)),
                            Select(empty, Real(-1), surplus), need});
    });
  }

  const Program& program_;
  const Stage& weights_;
  const int64_t terms_;
  const Shape columns_;
};

class RowScaler {
 public:
  RowScaler(const Program& program, const Stage& stage, const Expr& sum, const Pairing& pairing)
      : program_(program),
        stage_(stage),
        members_(pairing.members),
        data_(PairedFactors(sum, pairing).data),
        term_(sum->vars[0]),
        terms_(term_.extent().constant_term()) {
    const std::set<Var> used = FreeVars(data_);
    for (const Var& axis : stage.axes) {
      if (used.contains(axis)) rows_.push_back(axis);
    }
  }

  PairedRows Run() const {
    const Stage sums = Sums();
    const Stage factors = Factors(sums.tensor);
    const std::vector<Index> row(rows_.begin(), rows_.end());
    const auto factor = [&](int kind) { return Read(factors.tensor, Prefixed(kind, row)); };
    return {sums, factors, factor(kScale), factor(kSurplus), factor(kUnit), factor(kMargin)};
  }

 private:
  using Row = std::span<const Index>;
  enum Sum : uint8_t { kSquares, kMagnitudes, kPairs, kPairMagnitudes, kSumCount };
  enum Factor : uint8_t { kScale, kSurplus, kUnit, kMargin, kFactorCount };

  std::string Name(const std::string& suffix) const {
    return UnusedName(program_, stage_.tensor.name + suffix);
  }

  Expr Data(Row row, const Index& term) const {
    Substitution position{{{term_, term}}};
    for (size_t i = 0; i < rows_.size(); ++i) position.vars[rows_[i]] = row[i];
    return Substitute(data_, position);
  }

  // All in one pass. The last term has no neighbour, and is needed only among the squares.
  Stage Sums() const {
    const Shape shape = Prefixed(int{kSumCount}, ExtentsOf(rows_));
    return MakeStage(Name("_row_sums"), shape, [&](std::span<const Index> at) {
      const Expr sum = SumOver(terms_ - 1, [&](const Index& k) {
        const Expr value = Data(at.subspan(1), k);
        const Expr first = value * Read(members_, {0, k});
        const Expr second = Data(at.subspan(1), k + 1);
        const Expr magnitude = Abs(value);
        return OfKind(at[0], {value, magnitude, first, Abs(first)}) *
               OfKind(at[0], {value, Real(1), second, Abs(second)});
      });
      const Expr last = Data(at.subspan(1), terms_ - 1);
      return sum + When({int{kSquares} - at[0]}, last * last, Real(0));
    });
  }

  // A row of zeros fails, as does one with an infinity or NaN, and its other factors are not used.
  Stage Factors(const Tensor& sums) const {
    const double root_of_terms = std::sqrt(static_cast<double>(terms_));
    const Shape shape = Prefixed(int{kFactorCount}, ExtentsOf(rows_));
    return MakeStage(Name("_row_factors"), shape, [&](std::span<const Index> at) {
      const auto sum = [&](int kind) { return Read(sums, Prefixed(kind, at.subspan(1))); };
      const Expr squares = sum(kSquares);
      const Expr norm = Unary(Op::kSqrt, squares);
      const Expr unit = norm * Real(1 / (CommonSize(terms_) * root_of_terms));
      const Expr scale = Real(1) / unit;
      const Expr margin = (sum(kMagnitudes) * norm * Real(kSmallWeight / root_of_terms) -
                           sum(kPairMagnitudes) * Real(1 / kPairedErrorGrowth)) /
                          squares;
      return OfKind(at[0], {scale, sum(kPairs) * scale * scale, unit,
                            Select(IsBetween(squares, 1 / kMostSquares, kMostSquares), margin,
                                   Real(-kNever))});
    });
  }

  const Program& program_;
  const Stage& stage_;
  const Tensor& members_;
  const Expr data_;
  const Var term_;
  const int64_t terms_;
  std::vector<Var> rows_;  // The axes that the data depend on.
};

}  // namespace

PairedColumns ScaleColumns(const Program& program, const Stage& weights) {
  return ColumnScaler(program, weights).Run();
}

PairedRows ScaleRows(const Program& program, const Stage& stage, const Pairing& pairing) {
  return RowScaler(program, stage, *MainReduction(stage.body), pairing).Run();
}

}  // namespace whet
