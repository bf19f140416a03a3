#include "compiler/schedule/sorted_steps.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

// A byte holds a position in a run, and sorting one takes the square of its length.
constexpr int64_t kLongestRun = 128;
// Runs are sorted side by side, in the lanes of a vector.
constexpr int64_t kRunsInBatch = 8;
// An even step looks for its partner among this many odd ones, this many times.
constexpr int64_t kMostCandidates = 16;
constexpr int kMatchingRounds = 3;

Expr Int32(const Index& value) {
  return value.is_constant() ? IntegerLiteral(Type::kI32, value.constant_term())
                             : Cast(Type::kI32, IndexValue(value));
}

Expr Equals(const Expr& a, const Index& b) { return Binary(Op::kEq, a, Int32(b)); }

Expr Within(const Expr& value, const Expr& begin, const Expr& end) {
  return Binary(Op::kAnd, Binary(Op::kLe, begin, value), Binary(Op::kLt, value, end));
}

Expr ReduceBelow(Op op, int64_t count, const std::function<Expr(const Index&)>& term) {
  const Var var("k", count);
  return Reduce(op, {var}, term(var));
}

class StepSorter {
 public:
  StepSorter(const SortedSteps& sorted, Tensor packed, std::string name)
      : sorted_(sorted),
        packed_(std::move(packed)),
        name_(std::move(name)),
        runs_(packed_.shape.begin(), packed_.shape.end() - 3),
        length_(sorted.run_length),
        pairs_(sorted.row_bytes / 2),
        candidates_(std::min(length_ / 2, kMostCandidates)) {}

  std::vector<Stage> Run() {
    const Tensor weights = Weights();
    const Tensor loads = Loads(weights);
    const Tensor keys = Keys(weights, loads, Partners(loads));
    const Tensor order = Order(keys);
    const Tensor offsets = FlipOffsets(weights, keys);
    stages_.push_back(Rows(order, offsets));
    return std::move(stages_);
  }

 private:
  using Position = std::vector<Index>;

  // Adds a stage that has a tensor of `shape` for each run. In `body`, At() reads that run's.
  Tensor AddTable(Shape shape, const std::function<Expr(const Position&)>& body) {
    shape.insert(shape.begin(), CeilDiv(ElementCount(runs_), kRunsInBatch));
    shape.emplace_back(kRunsInBatch);
    stages_.push_back(MakeStage(Cat(name_, "_", stages_.size()), shape, [&](const Position& at) {
      run_ = at.front() * kRunsInBatch + at.back();
      return body({at.begin() + 1, at.end() - 1});
    }));
    return stages_.back().tensor;
  }

  Expr At(const Tensor& table, Position at) const {
    at.insert(at.begin(), FloorDiv(run_, kRunsInBatch));
    at.push_back(FloorMod(run_, kRunsInBatch));
    return Read(table, at);
  }

  Expr Weight(Position run, const Index& step, const Index& byte) const {
    run.insert(run.end(), {step, FloorDiv(byte, 4), FloorMod(byte, 4)});
    return Read(packed_, run);
  }

  // By step and byte.
  Tensor Weights() {
    return AddTable({length_, sorted_.row_bytes}, [&](const Position& at) {
      const Position run = Unflatten(Min(run_, ElementCount(runs_) - 1), runs_);
      return Cast(Type::kI32, Weight(run, at[0], at[1]));
    });
  }

  // By step and pair of weights: the sum of the positive ones, and 65536 times that of the others'
  // magnitudes.
  Tensor Loads(const Tensor& weights) {
    return AddTable({length_, pairs_}, [&](const Position& at) {
      const auto load = [&](const Index& byte) {
        const Expr weight = At(weights, {at[0], byte});
        return Binary(Op::kMax, weight, weight * Int32(-0x10000));
      };
      return load(at[1] * 2) + load(at[1] * 2 + 1);
    });
  }

  // Whether the step's pairs fit once their second weights are negated, which -128 cannot be.
  Expr FitsFlipped(const Tensor& weights, const Index& step) const {
    const Expr failures = ReduceBelow(Op::kSum, pairs_, [&](const Index& pair) {
      const Expr second = At(weights, {step, pair * 2 + 1});
      const Expr sum = Unary(Op::kAbs, At(weights, {step, pair * 2}) - second);
      return Cast(Type::kI32,
                  Binary(Op::kOr, Binary(Op::kLt, Int32(128), sum), Equals(second, -128)));
    });
    return Equals(failures, 0);
  }

  // Whether the steps' products fit their i16 sums, whatever the values are.
  Expr Fit(const Tensor& loads, const Position& steps) const {
    const Expr overflows = ReduceBelow(Op::kSum, pairs_, [&](const Index& pair) {
      // A half that passes 128 reaches its top bit.
      Expr sum = Int32(0x7f7f7f7f);
      for (const Index& step : steps) sum = sum + At(loads, {step, pair});
      return Binary(Op::kBitAnd, Binary(Op::kShiftRight, sum, Int32(15)), Int32(0x10001));
    });
    return Equals(overflows, 0);
  }

  // Among the even steps of a run, or among the odd ones.
  Index Moved(const Index& position, const Index& distance) const {
    return FloorMod(position + distance + length_ / 2, length_ / 2);
  }

  // By odd step: how far back its even partner is, or `candidates_` if it has none. In each round
  // the even steps without one ask the nearest free step that they fit, which takes the nearest.
  Tensor Partners(const Tensor& loads) {
    const Expr none = Int32(candidates_);
    const Tensor fitting = AddTable({length_ / 2, candidates_}, [&](const Position& at) {
      return Select(Fit(loads, {at[0] * 2, Moved(at[0], at[1]) * 2 + 1}), Int32(at[1]), none);
    });
    std::optional<Tensor> taken;
    for (int round = 0; round < kMatchingRounds; ++round) {
      const Tensor asked = AddTable({length_ / 2}, [&](const Position& at) {
        return ReduceBelow(Op::kMinOf, candidates_, [&](const Index& distance) {
          Expr wish = At(fitting, {at[0], distance});
          if (!taken) return wish;
          const Expr partner = At(*taken, {Moved(at[0], distance)});
          return Select(Equals(partner, distance), Int32(-1),
                        Select(Equals(partner, candidates_), wish, none));
        });
      });
      taken = AddTable({length_ / 2}, [&](const Position& at) {
        const Expr nearest = ReduceBelow(Op::kMinOf, candidates_, [&](const Index& distance) {
          return Select(Equals(At(asked, {Moved(at[0], -distance)}), distance), Int32(distance),
                        none);
        });
        return taken ? Binary(Op::kMin, At(*taken, at), nearest) : nearest;
      });
    }
    return *taken;
  }

  // By step: what it is sorted by. The keys are distinct, and a key over the run's length is the
  // step's kind.
  Tensor Keys(const Tensor& weights, const Tensor& loads, const Tensor& partners) {
    return AddTable({length_}, [&](const Position& at) {
      const Index& step = at[0];
      const Index half = FloorDiv(step, 2);
      const Expr kind =
          Select(Fit(loads, at), Int32(1), Select(FitsFlipped(weights, step), Int32(2), Int32(3)));
      const Expr alone = kind * Int32(length_) + Int32(step);
      const Expr takers = ReduceBelow(Op::kSum, candidates_, [&](const Index& distance) {
        return Cast(Type::kI32, Equals(At(partners, {Moved(half, distance)}), distance));
      });
      const Expr distance = At(partners, {half});
      const Expr back = Int32(step) - distance * Int32(2);
      const Expr beside = Select(Binary(Op::kLt, back, Int32(0)), back + Int32(length_), back);
      return When({-FloorMod(step, 2)}, Select(Equals(takers, 0), alone, Int32(step)),
                  Select(Equals(distance, candidates_), alone, beside));
    });
  }

  // The step of each row, and then where three kinds end.
  Tensor Order(const Tensor& keys) {
    const auto count_below = [&](const Expr& limit) {
      return ReduceBelow(Op::kSum, length_, [&](const Index& step) {
        return Cast(Type::kI32, Binary(Op::kLt, At(keys, {step}), limit));
      });
    };
    const Tensor ranks =
        AddTable({length_}, [&](const Position& at) { return count_below(At(keys, at)); });
    return AddTable({length_ + 3}, [&](const Position& at) {
      const Expr step = ReduceBelow(Op::kSum, length_, [&](const Index& each) {
        return Select(Equals(At(ranks, {each}), at[0]), Int32(each), Int32(0));
      });
      return When({length_ - 1 - at[0]}, step, count_below(Int32((at[0] - length_ + 1) * length_)));
    });
  }

  // By lane.
  Tensor FlipOffsets(const Tensor& weights, const Tensor& keys) {
    return AddTable({sorted_.row_bytes / 4}, [&](const Position& at) {
      return ReduceBelow(Op::kSum, length_, [&](const Index& step) {
        const Expr seconds =
            At(weights, {step, at[0] * 4 + 1}) + At(weights, {step, at[0] * 4 + 3});
        return Select(Within(At(keys, {step}), Int32(2 * length_), Int32(3 * length_)),
                      seconds * Int32(255), Int32(0));
      });
    });
  }

  Expr HeaderByte(const Tensor& order, const Index& run, const Index& byte) const {
    const Expr entry = At(order, {Min(byte, length_ + 2)});
    const Expr last = Int32(sorted_.steps - 1 - run * length_);
    const Expr is_step = Binary(Op::kLt, Int32(byte), Int32(length_));
    return Select(is_step, Binary(Op::kMin, entry, last), entry);
  }

  Expr SortedWeight(const Tensor& order, const Position& run, const Index& row,
                    const Index& byte) const {
    const Var step("step", length_);
    const Expr weight = Lookup(step, At(order, {row}), Weight(run, step, byte));
    const Expr flipped = Within(Int32(row), At(order, {length_ + 1}), At(order, {length_ + 2}));
    return Select(Binary(Op::kAnd, flipped, Equals(Int32(FloorMod(byte, 2)), 1)),
                  Unary(Op::kNeg, weight), weight);
  }

  Stage Rows(const Tensor& order, const Tensor& offsets) {
    const int64_t header = sorted_.header_rows();
    Shape shape = runs_;
    shape.insert(shape.end(), {header + length_, sorted_.row_bytes});
    return MakeStage(name_, shape, [&](const Position& at) {
      const Position run(at.begin(), at.end() - 2);
      const Index& row = at[run.size()];
      const Index& byte = at.back();
      run_ = Flatten(run, runs_);
      const Expr offset =
          Binary(Op::kShiftRight, At(offsets, {FloorDiv(byte, 4)}), Int32(FloorMod(byte, 4) * 8));
      const Expr in_header = When({row - header + 1}, offset,
                                  HeaderByte(order, run.back(), row * sorted_.row_bytes + byte));
      return When({row - header}, SortedWeight(order, run, row - header, byte),
                  Cast(Type::kI8, in_header));
    });
  }

  const SortedSteps sorted_;
  const Tensor packed_;
  const std::string name_;
  const Shape runs_;
  const int64_t length_;
  const int64_t pairs_;  // In a row.
  const int64_t candidates_;
  Index run_;  // That the stage being made is at, counted over all of `runs_`.
  std::vector<Stage> stages_;
};

}  // namespace

std::optional<SortedSteps> SortedStepsOf(const Contraction& contraction,
                                         const StageSchedule& schedule, const Target& target) {
  const DotInstruction* dot = contraction.Dot(schedule, target);
  if (dot == nullptr || !SaturatesPairs(*dot) || !contraction.narrow_product->mostly_small ||
      schedule.window > 0 || schedule.block > 0) {
    return std::nullopt;
  }
  const Packable& weights = contraction.packable[contraction.narrow_product->weights];
  if (contraction.TileElements(weights, schedule) != dot->lanes) return std::nullopt;
  const Extent steps = CeilDiv(contraction.loops.back().extent(), dot->terms);
  const Extent length = CeilDiv(steps, CeilDiv(steps, kLongestRun) * 2) * 2;
  return SortedSteps{steps.constant_term(), CeilDiv(steps, length).constant_term(),
                     length.constant_term(), int64_t{dot->lanes} * dot->terms};
}

DotInstruction::Cost CostOfSortedStep(const DotInstruction& dot, const SortedSteps& sorted) {
  constexpr double kOperationsPerRun = 80;
  DotInstruction::Cost cost = dot.cost;
  // The more lanes, the likelier it is that one of them overflows.
  cost.per_sum = 2.4 + dot.lanes / 16.0;
  cost.per_value = 0;
  cost.per_weight = 1 + kOperationsPerRun / static_cast<double>(sorted.run_length);
  return cost;
}

SortedWeights SortWeights(const SortedSteps& sorted, const Expr& packed, const std::string& name) {
  std::vector<Stage> stages = StepSorter(sorted, packed->tensor, name).Run();
  std::vector<Index> at(packed->indices.begin(), packed->indices.end() - 1);
  at.back() = at.back() * 4 + packed->indices.back();
  at[at.size() - 2] = at[at.size() - 2] + sorted.header_rows();
  Expr read = Read(stages.back().tensor, std::move(at));
  return {std::move(stages), std::move(read)};
}

}  // namespace whet
