#include "compiler/schedule/cost/core_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "compiler/schedule/sorted_steps.h"

namespace whet {
namespace {

constexpr double kLoopInstructions = 3;
constexpr double kLoopEntryCycles = 6;
constexpr double kSparePointerRegisters = 6;
constexpr double kTileCycles = 3;
constexpr double kLoadsPerGatheredLane = 4;
constexpr double kTransposeCycles = 8;  // For the shuffles of one group of vectors.

double Product(LoopSet loops, const PerLoop& counts) {
  double product = 1;
  for (int loop = 0; loops != 0; ++loop, loops >>= 1) {
    if ((loops & 1) != 0) product *= counts[loop];
  }
  return product;
}

// What one vector of an access costs, in plain loads.
double LoadCost(const StageProfile& stage, const Access& access, const StageSchedule& schedule) {
  const int axis = schedule.vector_axis;
  if (!Contains(access.loops, axis) || IsPacked(stage, access, schedule)) return 1;
  const double masking = Contains(access.guard_loops, axis) ? 3 : 0;
  // Two loads and a shuffle.
  if (ReadsAlternately(access, axis)) return 5 + 2 * masking;
  if (access.strides[axis] != 1) return kLoadsPerGatheredLane * schedule.lanes;
  const bool aligned = std::ranges::all_of(
      access.strides, [&](int64_t stride) { return stride == 1 || stride % schedule.lanes == 0; });
  return (aligned ? 1 : 1.6) + masking;
}

// Loads with different addresses among all of an access's in an unrolled body.
double DistinctLoads(const Access& access, const PerLoop& counts, int vector_axis) {
  double distinct = 1;
  for (const Access::Dimension& dimension : access.dimensions) {
    double all = dimension.spread + 1;
    bool along_vector = false;
    for (const auto& [loop, slope] : dimension.slopes) {
      all *= counts[loop];
      along_vector = along_vector || loop == vector_axis;
    }
    distinct *= along_vector ? all : std::min(all, dimension.Width(counts));
  }
  return std::min(distinct, access.copies * Product(access.loops, counts));
}

class TileModel {
 public:
  TileModel(const StageProfile& stage, const StageSchedule& schedule, const Target& target)
      : stage_(stage),
        schedule_(schedule),
        core_(CoreOf(target)),
        vector_registers_(target.vector_registers()),
        dot_(stage.contraction.Dot(schedule, target)),
        sorted_(SortedStepsOf(stage.contraction, schedule, target)),
        counts_(stage.loop_count(), 1) {
    const int last = stage.loop_count() - 1;
    for (int loop = stage.axis_count(); loop <= last; ++loop) {
      double steps = loop == last ? InnerSteps(stage, schedule, target) : stage.extents[loop];
      if (loop != last && loop == schedule.vector_axis) steps = std::ceil(steps / schedule.lanes);
      if (loop > last - schedule.window) {
        counts_[loop] = steps;
        window_ *= steps;
      } else {
        bodies_ *= steps;
        inner_trips_ = steps;
      }
    }
    if (schedule.block > 0) inner_trips_ /= blocks_ = std::ceil(inner_trips_ / schedule.block);
  }

  bool IsSymbolic(int axis) const { return stage_.IsSymbolic(axis); }
  void SetCount(int axis, double registers) { counts_[axis] = registers; }

  CoreCost Cost() const {
    const double tile = Product((LoopSet{1} << stage_.axis_count()) - 1, counts_);
    CoreCost cost = stage_.contraction.reduction ? Reduction(tile) : CoreCost{};
    double stores = 0;
    double loads = 0;
    for (const Access& access : stage_.accesses) {
      if (access.in_reduction) continue;
      (access.store ? stores : loads) +=
          Loads(access) * (access.store ? StoreCost(access) : LoadCost(stage_, access, schedule_));
    }
    const double operations = Operations(false) / FinishedTogether();
    cost.cycles += kTileCycles +
                   std::max({operations / core_.vector_ports, loads / core_.load_ports, stores}) +
                   0.1 * (operations + loads + stores);
    return cost;
  }

 private:
  double Loads(const Access& access) const {
    return DistinctLoads(access, counts_, schedule_.vector_axis);
  }

  // Vectors along another axis than the contiguous one are transposed a few at a time.
  double StoreCost(const Access& store) const {
    const double plain = LoadCost(stage_, store, schedule_);
    const int across = schedule_.vector_axis;
    if (!Contains(store.loops, across) || store.strides[across] == 1) return plain;
    for (int axis = 0; axis < stage_.axis_count(); ++axis) {
      if (store.strides[axis] != 1 || counts_[axis] < 2) continue;
      const double groups = std::ceil(counts_[axis] / kTransposedVectors);
      const double cycles = groups * (schedule_.lanes + kTransposeCycles) / counts_[axis];
      // Lines that are left part written, in rows that share a few sets of L1, are fetched again.
      const bool collide = store.strides[across] % (1024 / store.bytes) == 0;
      return collide && schedule_.order.back() != axis ? 3 * cycles : cycles;
    }
    return plain;
  }

  double Operations(bool in_reduction) const {
    double operations = 0;
    for (const Work& work : stage_.work) {
      if (work.in_reduction == in_reduction) operations += work.cost * Product(work.loops, counts_);
    }
    return operations;
  }

  // Pointers that must be chosen between the tensor and its padding: those at the tile's borders.
  double PaddedPointers(const Access& access) const {
    double all = 1;
    double inner = 1;
    for (int axis = 0; axis < stage_.axis_count(); ++axis) {
      if (!Contains(access.guard_loops, axis) || counts_[axis] == 1) continue;
      all *= counts_[axis];
      inner *= counts_[axis] - 2;
    }
    return all - inner;
  }

  // Rows that lie a symbolic distance apart each need a pointer, where others need a displacement.
  double RowPointers(const Access& access) const {
    double rows = 1;
    bool symbolic = false;
    for (const Access::Dimension& dimension : std::views::reverse(access.dimensions)) {
      const bool apart = symbolic;
      for (const auto& [loop, slope] : dimension.slopes) {
        if (apart) rows *= counts_[loop];
        symbolic = symbolic || stage_.IsSymbolic(loop);
      }
    }
    return rows;
  }

  bool IsWindowOfVectors(const Access& access) const {
    const auto slides = [](const Access::Dimension& each) { return each.slopes.size() > 1; };
    return Contains(access.loops, schedule_.vector_axis) &&
           std::ranges::count_if(access.dimensions, slides) > 1;
  }

  // Whether vectors are read again only by the taps of the innermost loop. These are then taken in
  // the order of the image, and it is the taps that wait in registers.
  bool SlidesAlongTile(const Access& access) const {
    if (schedule_.window == 0 || !Contains(access.loops, schedule_.vector_axis)) return false;
    return std::ranges::all_of(access.dimensions, [&](const Access::Dimension& dimension) {
      const auto unrolled = [&](const auto& slope) { return counts_[slope.first] > 1; };
      const auto is_last = [&](const auto& slope) {
        return slope.first + 1 == stage_.loop_count();
      };
      return std::ranges::count_if(dimension.slopes, unrolled) < 2 ||
             std::ranges::any_of(dimension.slopes, is_last);
    });
  }

  // Where each element is the sum of a vector's lanes: how many neighbours are finished as one.
  double FinishedTogether() const {
    if (schedule_.vector_axis < stage_.axis_count()) return 1;
    for (int axis = stage_.axis_count() - 1; axis >= 0; --axis) {
      if (stage_.accesses.back().strides[axis] != 1) continue;
      const int count = std::gcd(static_cast<int>(counts_[axis]), schedule_.lanes);
      return count >= kTransposedVectors ? count : 1;
    }
    return 1;
  }

  // Whether a tile's rows map to so few sets of L1 that they evict each other.
  bool RowsCollide(const Access& access) const {
    constexpr int64_t kWayBytes = 4096;
    constexpr double kSpareWays = 8;  // The weights need the others.
    if (access.producer >= 0 || IsPacked(stage_, access, schedule_)) return false;
    double in_one_set = 1;
    for (int axis = 0; axis < stage_.axis_count(); ++axis) {
      const int64_t stride = access.strides[axis];
      if (stride == 0 || stride == Access::kIrregular || axis == schedule_.vector_axis) continue;
      const int64_t sets = kWayBytes / std::gcd(stride * access.bytes, kWayBytes);
      in_one_set *= std::ceil(counts_[axis] / static_cast<double>(sets));
    }
    return in_one_set > kSpareWays;
  }

  // For putting the values of a dot product together, unless one load fetches them all.
  double JoiningOperations() const {
    constexpr double kOperationsPerValue = 3;
    const NarrowProduct& product = *stage_.contraction.narrow_product;
    const Expr& values = product.values;
    const bool is_read = (values->op == Op::kWhen ? values->operands[0] : values)->op == Op::kRead;
    const auto access = std::ranges::find(stage_.accesses, product.value_loops, &Access::loops);
    if (is_read && access != stage_.accesses.end() && access->strides.back() == 1 &&
        (access->producer >= 0 || std::fmod(stage_.extents.back(), dot_->terms) == 0)) {
      return 0;
    }
    const auto work = std::ranges::find(stage_.work, product.value_loops, &Work::loops);
    return dot_->terms * (kOperationsPerValue + work->cost) * Product(product.value_loops, counts_);
  }

  struct DotCost {
    double operations;
    double registers;  // For operands and products.
  };

  // `held` is the number of registers that hold operands.
  DotCost CostOfDots(double tile, double held) const {
    const NarrowProduct& product = *stage_.contraction.narrow_product;
    const LoopSet weight_loops = stage_.contraction.packable[product.weights].loops;
    const DotInstruction::Cost cost = sorted_ ? CostOfSortedStep(*dot_, *sorted_) : dot_->cost;
    const double operations = cost.per_sum * tile * window_ +
                              cost.per_value * Product(product.value_loops, counts_) +
                              cost.per_weight * Product(weight_loops, counts_);
    return {core_.vector_ports / cost.ports * operations,
            cost.registers_per_operand * held + cost.temporaries};
  }

  // A tile that takes pairs holds two of each weight, and unless it is chained two values and their
  // sums.
  CoreCost PairedReduction(double tile) const {
    constexpr double kChainStalls = 1.05;
    // On trained weights and real data, some tiles fail their test and gain nothing.
    constexpr double kFailures = 1.03;
    constexpr double kTestCycles = 8;
    constexpr double kCorrections = 3;
    const bool chained = stage_.paired->AreChainedBy(schedule_);
    const double columns = Product(stage_.paired->columns, counts_);
    const double registers = tile + 2 * columns + (chained ? 1 : 4);
    // All these are for one term. A chain's first additions load their own weights.
    const double loads =
        tile / columns + columns + 3 * std::max(0.0, registers - vector_registers_);
    const double multiplies = tile * (kPairedGroup - 1) / kPairedGroup;
    const double operations = multiplies + tile * 2 / kPairedGroup;
    const double overhead =
        (kLoopInstructions + schedule_.prefetch) / schedule_.unroll / kPairedGroup;
    const double instructions =
        operations + loads + overhead / 2 - (chained ? columns * 2 / kPairedGroup : 0);
    const double body =
        std::max({multiplies / core_.vector_ports, loads / core_.load_ports,
                  operations / (core_.vector_ports + core_.adder_ports),
                  multiplies / tile * core_.addition_cycles, instructions / core_.issue_width});
    double cycles =
        kFailures * bodies_ * (body * (chained ? kChainStalls : 1) + 0.06 * (loads + overhead));
    cycles += blocks_ * (kLoopEntryCycles + kTestCycles) + (blocks_ - 1) * 2 * tile +
              kCorrections * tile / core_.vector_ports;
    cycles *= 1 + 5e-5 * (operations + loads) * schedule_.unroll * kPairedGroup;
    return {cycles, registers, loads / operations};
  }

  CoreCost Reduction(double tile) const {
    if (tile >= kFewestPairedSums && stage_.TakesPairs(schedule_)) return PairedReduction(tile);
    const double chains =
        std::clamp<double>(std::floor(core_.chains_to_hide_latency() / tile), 1, schedule_.unroll);
    double loads = 0;
    double held = 0;  // Registers with operands that are used again.
    double fewest = tile;
    double choices = 0;  // Of a pointer, in each turn of the inner loop.
    for (const Access& access : stage_.accesses) {
      if (!access.in_reduction) continue;
      const double per_step =
          Product(access.loops & ((LoopSet{1} << stage_.axis_count()) - 1), counts_);
      const double all = access.copies * Product(access.loops, counts_);
      // Scalars that the registers cannot hold until the next tap are loaded again.
      const bool reloaded = schedule_.window > 0 && tile + per_step + 3 > vector_registers_ &&
                            !Contains(access.loops, schedule_.vector_axis);
      const double distinct = reloaded ? all : Loads(access);
      loads += distinct * LoadCost(stage_, access, schedule_) * (RowsCollide(access) ? 2.5 : 1);
      // A load for each multiply-add leaves L1 no time to be filled.
      if (distinct >= all && IsWindowOfVectors(access)) loads += 0.25 * all;
      if (distinct < all) held += SlidesAlongTile(access) ? counts_.back() - 1 : per_step;
      const double pointers = PaddedPointers(access);
      if (Contains(access.guard_loops, stage_.loop_count() - 1 - schedule_.window) ||
          schedule_.window == stage_.contraction.step_count()) {
        choices += pointers * window_;
      }
      loads += std::max(0.0, pointers - kSparePointerRegisters);
      if (schedule_.window > 0) {
        loads += 2 * std::max(0.0, RowPointers(access) - kSparePointerRegisters / 2);
      }
      if (per_step < tile) fewest = std::min(fewest, per_step);
    }
    held += fewest < tile ? fewest + 1 : 1;
    const DotCost products = dot_ ? CostOfDots(tile, held) : DotCost{tile * window_, held};
    const double registers = tile * chains + products.registers;
    loads += 3 * window_ * std::max(0.0, registers - vector_registers_);
    const double operations = products.operations + (dot_ ? JoiningOperations() : Operations(true));
    const double overhead =
        (kLoopInstructions + schedule_.prefetch) / schedule_.unroll + 3 * choices;
    const double body = std::max({operations / core_.vector_ports, loads / core_.load_ports,
                                  window_ * core_.addition_cycles / chains,
                                  (operations + loads + overhead) / core_.issue_width}) +
                        0.06 * (loads + overhead);
    const double leftover = std::fmod(inner_trips_, schedule_.unroll);
    double cycles = bodies_ * body + bodies_ / inner_trips_ * (kLoopEntryCycles + leftover);
    cycles += 0.25 * tile * chains + (blocks_ - 1) * (2 * tile + kLoopEntryCycles);
    if (schedule_.vector_axis >= stage_.axis_count()) {
      cycles += (FinishedTogether() > 1 ? 1.5 : 4) * tile + 10;
    }
    // Long code is slow to compile and crowds the cache of decoded instructions.
    cycles *= 1 + 5e-5 * (operations + loads) * schedule_.unroll;
    return {cycles, registers, loads / operations};
  }

  const StageProfile& stage_;
  const StageSchedule& schedule_;
  const Core& core_;
  const int vector_registers_;
  const DotInstruction* dot_;  // May be null.
  const std::optional<SortedSteps> sorted_;
  PerLoop counts_;  // Copies of the body along each loop.
  double window_ = 1;
  double bodies_ = 1;
  double inner_trips_ = 1;
  double blocks_ = 1;
};

// Adds `times` the cost of all the full and partial tiles along the axes from `axis` on.
void AddTiles(TileModel& model, const StageSchedule& schedule, const PerLoop& region, size_t axis,
              double times, CoreCost& total) {
  if (axis == schedule.registers.size()) {
    const CoreCost cost = model.Cost();
    total.cycles += times * cost.cycles;
    if (cost.registers > total.registers)
      total = {total.cycles, cost.registers, cost.loads_per_operation};
    return;
  }
  const double length = std::ceil(region[axis] / LanesAlong(schedule, static_cast<int>(axis)));
  const double full = std::floor(length / schedule.registers[axis]);
  const double rest = length - full * schedule.registers[axis];
  const auto add = [&](double count, double size) {
    if (count == 0 || size == 0) return;
    model.SetCount(static_cast<int>(axis), size);
    AddTiles(model, schedule, region, axis + 1, times * count, total);
  };
  add(full, schedule.registers[axis]);
  if (!model.IsSymbolic(static_cast<int>(axis))) return add(1, rest);
  for (auto left = static_cast<unsigned>(rest); left > 0; left -= std::bit_floor(left)) {
    add(1, std::bit_floor(left));
  }
}

}  // namespace

CoreCost EstimateCore(const StageProfile& stage, const StageSchedule& schedule,
                      const Target& target, const PerLoop& region) {
  TileModel model(stage, schedule, target);
  CoreCost total;
  if (!stage.cut_axis) AddTiles(model, schedule, region, 0, 1, total);
  for (const auto& [length, count] : stage.segments) {
    const int axis = *stage.cut_axis;
    PerLoop part = region;
    part[axis] = std::min(length, region[axis]);
    const double parts = count * length / part[axis] * region[axis] / stage.extents[axis];
    AddTiles(model, schedule, part, 0, parts, total);
  }
  return total;
}

double PeakCycles(const StageProfile& stage, const Target& target) {
  if (!stage.contraction.reduction) return 0;
  const double terms =
      std::accumulate(stage.extents.begin(), stage.extents.end(), 1.0, std::multiplies());
  const std::optional<NarrowProduct>& narrow = stage.contraction.narrow_product;
  return terms / (narrow ? narrow->terms : 1) / stage.lanes / CoreOf(target).vector_ports;
}

bool ReadsAlternately(const Access& access, int loop) {
  return access.strides[loop] == 2 && access.bytes >= 4 && !access.store;
}

double PackingCycles(const Access& access, const StageSchedule& schedule, const Target& target) {
  const double gather_cycles = kLoadsPerGatheredLane / CoreOf(target).load_ports;
  if (access.bytes < 4) return gather_cycles;
  if (access.strides[schedule.vector_axis] == 1) return 2.0 / schedule.lanes;
  if (ReadsAlternately(access, schedule.vector_axis)) return 4.0 / schedule.lanes;
  const bool transposes = std::ranges::count(access.strides, 1) > 0;
  return transposes ? (1 + kTransposeCycles / schedule.lanes) / kTransposedVectors : gather_cycles;
}

bool IsPacked(const StageProfile& stage, const Access& access, const StageSchedule& schedule) {
  return access.packable >= 0 &&
         stage.contraction.IsPacked(stage.contraction.packable[access.packable], schedule);
}

double InnerSteps(const StageProfile& stage, const StageSchedule& schedule, const Target& target) {
  if (!stage.contraction.reduction) return 1;
  const double extent = stage.extents.back();
  if (schedule.vector_axis == stage.loop_count() - 1) return std::ceil(extent / schedule.lanes);
  return std::ceil(extent / stage.contraction.TermsPerStep(schedule, target));
}

}  // namespace whet
