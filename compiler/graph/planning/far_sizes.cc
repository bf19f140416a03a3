#include "compiler/graph/planning/far_sizes.h"

#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "compiler/schedule/space/space.h"

namespace whet {
namespace {

constexpr int64_t kFar = 8;
// At a far size, the workloads that together take this share of the time may get a variant.
constexpr double kShareWorthVariants = 0.85;
// By the estimate, it may take this share of the time that they would take without it.
constexpr double kWorthwhileVariant = 0.85;
// The same for a variant with a weight layout of its own, which needs a copy of the weights.
constexpr double kShareWorthLayout = 0.08;  // Of one workload.
constexpr double kWorthwhileLayout = 0.7;
// Between two landmarks, the farther one's variant serves where it takes this share.
constexpr double kSurelyFaster = 0.93;
// An eighth away from the typical sizes, a workload with this share of the time is looked at again
// if it takes this much longer than it does there.
constexpr double kShareWorthNeighbours = 0.03;
constexpr double kCliff = 1.4;
// For a whole model.
constexpr int64_t kMostFarVariants = 48;
constexpr int64_t kMostCopiedWeightBytes = 4 << 20;

// Of the model's symbols, the likeliest first: short inputs, a larger batch, long inputs and tiny
// ones.
std::vector<Sizes> FarSizes(const Dimensions& dimensions) {
  Sizes shorter = CommonestSizes(dimensions);
  Sizes batched = shorter;
  Sizes longer = shorter;
  Sizes tiny = shorter;
  for (const auto& [name, dimension] : dimensions) {
    if (!IsFree(dimension)) continue;
    const int64_t usual = shorter.at(name);
    shorter[name] = AllowedSize(dimension, (usual + kFar - 1) / kFar);
    tiny[name] = AllowedSize(dimension, (shorter[name] + kFar - 1) / kFar);
    const int64_t larger = std::min(usual, Range::kOpen / kFar) * kFar;
    (usual == 1 ? batched : longer)[name] = AllowedSize(dimension, larger);
  }
  return {shorter, batched, longer, tiny};
}

// An eighth longer, and an eighth shorter.
std::vector<Sizes> NeighbouringSizes(const Dimensions& dimensions, const Sizes& sizes) {
  Sizes longer = sizes;
  Sizes shorter = sizes;
  for (const auto& [name, dimension] : dimensions) {
    if (!IsFree(dimension)) continue;
    const int64_t usual = sizes.at(name);
    longer[name] = AllowedSize(dimension, usual + usual / kFar);
    shorter[name] = AllowedSize(dimension, usual - usual / kFar);
  }
  return {longer, shorter};
}

Sizes GeometricMean(Sizes a, const Sizes& b) {
  for (auto& [symbol, size] : a) {
    size = std::llround(std::sqrt(static_cast<double>(size) * static_cast<double>(b.at(symbol))));
  }
  return a;
}

Landmark NearestLandmark(const DraftPlan& draft, const Sizes& sizes) {
  return std::ranges::min(draft.landmarks, {},
                          [&](const Landmark& each) { return SizeDistance(each.sizes, sizes); });
}

class FarPlanner {
 public:
  FarPlanner(const Partition& partition, const Dimensions& dimensions, const Target& target,
             std::span<DraftPlan> drafts)
      : partition_(partition), dimensions_(dimensions), target_(target), drafts_(drafts) {}

  void PlanFor(const Sizes& model_sizes) {
    std::multimap<double, Use, std::greater<>> slowest_first;
    double total = 0;
    for (const auto& [use, turns] : UsesAt(model_sizes)) {
      total += slowest_first.emplace(turns * SecondsOf(use), use)->first;
    }
    double covered = 0;
    for (const auto& [seconds, use] : slowest_first) {
      if (covered >= kShareWorthVariants * total || variants_left_ <= 0) break;
      covered += seconds;
      const Landmark nearest = NearestLandmark(drafts_[use.first], use.second);
      if (SizeDistance(nearest.sizes, use.second) > kTrustedDistance)
        Consider(use, seconds / total);
    }
  }

  // A register tile that fits a short axis exactly needs a second pass over the weights when that
  // axis is one longer, and its remainders do when it is one shorter.
  void PlanForNeighbours(const Sizes& usual) {
    std::map<Use, double> seconds;
    double total = 0;
    for (const auto& [use, turns] : UsesAt(usual)) total += turns * (seconds[use] = SecondsOf(use));
    for (const Sizes& sizes : NeighbouringSizes(dimensions_, usual)) {
      for (const Step& step : partition_.steps) {
        const auto found = seconds.find(UseOf(step, usual));
        if (found == seconds.end() || variants_left_ <= 0) continue;
        const double share = step.turns * found->second / total;
        const Use use = UseOf(step, sizes);
        if (share >= kShareWorthNeighbours && SecondsOf(use) > kCliff * found->second &&
            NearestLandmark(drafts_[use.first], use.second).sizes != use.second) {
          Consider(use, share);
        }
      }
    }
  }

 private:
  using Use = std::pair<int, Sizes>;  // A workload, at sizes of its own symbols.

  static Use UseOf(const Step& step, const Sizes& model_sizes) {
    Sizes sizes;
    for (const auto& [symbol, extent] : step.sizes) sizes[symbol] = extent.Evaluate(model_sizes);
    return {step.workload, sizes};
  }

  // Those that depend on a free dimension, with their turns.
  std::map<Use, double> UsesAt(const Sizes& model_sizes) const {
    const auto is_free = [&](const std::string& symbol) { return IsFree(dimensions_.at(symbol)); };
    std::map<Use, double> uses;
    for (const Step& step : partition_.steps) {
      std::set<std::string> symbols;
      for (const auto& [symbol, extent] : step.sizes) extent.CollectSymbols(symbols);
      if (!drafts_[step.workload].landmarks.empty() && std::ranges::any_of(symbols, is_free)) {
        uses[UseOf(step, model_sizes)] += step.turns;
      }
    }
    return uses;
  }

  Space SpaceOf(const Use& use) const {
    const Workload& workload = partition_.workloads[use.first];
    return {workload.program, use.second, target_, workload.without};
  }

  // With the variant that it has so far.
  double SecondsOf(const Use& use) const {
    const DraftPlan& draft = drafts_[use.first];
    const Variant& variant = draft.plan.variants[NearestLandmark(draft, use.second).variant];
    return SpaceOf(use).Estimate(variant.schedule);
  }

  // `share` is that of the use in the model's time.
  void Consider(const Use& use, double share) {
    DraftPlan& draft = drafts_[use.first];
    const Landmark nearest = NearestLandmark(draft, use.second);
    const int64_t known = std::ssize(draft.plan.variants);
    const int variant = draft.VariantOf(ChooseSchedule(use, nearest.variant, share));
    variants_left_ -= std::ssize(draft.plan.variants) - known;
    draft.landmarks.push_back({use.second, variant});
    if (variant != nearest.variant) NarrowBoundary(use.first, nearest, draft.landmarks.back());
  }

  Schedule ChooseSchedule(const Use& use, int usual, double share) {
    const WorkloadPlan& plan = drafts_[use.first].plan;
    const Space space = SpaceOf(use);
    Schedule best = plan.variants[usual].schedule;
    const auto wins = [&](const Schedule& other, double most) {
      if (space.Estimate(other) >= most * space.Estimate(best)) return false;
      best = other;
      return true;
    };
    for (const Variant& variant : plan.variants) wins(variant.schedule, kWorthwhileVariant);
    wins(space.Refit(best), kWorthwhileVariant);
    const int64_t bytes =
        ConstantBytes(partition_.workloads[use.first].program) * plan.points[0].point.count;
    if (share >= kShareWorthLayout && bytes <= bytes_left_ &&
        wins(space.Default(), kWorthwhileLayout)) {
      bytes_left_ -= bytes;
    }
    return best;
  }

  // Adds landmarks between two of different variants, each with the variant that is faster there.
  void NarrowBoundary(int workload, Landmark nearer, Landmark farther) {
    constexpr int kHalvings = 2;
    DraftPlan& draft = drafts_[workload];
    for (int i = 0; i < kHalvings; ++i) {
      const Sizes middle = GeometricMean(nearer.sizes, farther.sizes);
      if (NearestLandmark(draft, middle).sizes == middle) return;
      const Space space = SpaceOf({workload, middle});
      const auto seconds = [&](const Landmark& end) {
        return space.Estimate(draft.plan.variants[end.variant].schedule);
      };
      Landmark& winner = seconds(farther) < kSurelyFaster * seconds(nearer) ? farther : nearer;
      winner = draft.landmarks.emplace_back(Landmark{middle, winner.variant});
    }
  }

  const Partition& partition_;
  const Dimensions& dimensions_;
  const Target& target_;
  const std::span<DraftPlan> drafts_;
  int64_t variants_left_ = kMostFarVariants;
  int64_t bytes_left_ = kMostCopiedWeightBytes;
};

}  // namespace

int64_t ConstantBytes(const Program& workload) {
  int64_t bytes = 0;
  for (const Operand& operand : workload.operands) {
    if (!operand.constant) continue;
    bytes += ElementCount(operand.tensor.shape).constant_term() * ByteSize(operand.tensor.type);
  }
  return bytes;
}

int DraftPlan::VariantOf(const Schedule& schedule) {
  const auto found = std::ranges::find(plan.variants, schedule, &Variant::schedule);
  const int position = static_cast<int>(found - plan.variants.begin());
  if (found == plan.variants.end()) plan.variants.push_back({schedule});
  return position;
}

void AddFarVariants(const Partition& partition, const Dimensions& dimensions, const SizeMix& mix,
                    const Target& target, std::span<DraftPlan> drafts) {
  const Sizes usual = CommonestSizes(dimensions);
  Dimensions untuned = dimensions;
  for (auto& [name, dimension] : untuned) dimension.capped |= !mix.empty();
  FarPlanner planner(partition, untuned, target, drafts);
  for (const auto& [sizes, share] : mix.runs) planner.PlanForNeighbours(sizes);
  if (!mix.empty()) planner.PlanFor(usual);
  for (const Sizes& sizes : FarSizes(untuned)) {
    if (sizes != usual) planner.PlanFor(sizes);
  }
  if (mix.empty()) planner.PlanForNeighbours(usual);
}

}  // namespace whet
