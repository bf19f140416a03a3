// Says what to tune, and chooses a schedule for every workload and size from what was tuned.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/graph/partition.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/model.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

// A confirmed measurement of one schedule at one size.
struct Record {
  std::string key;
  std::string family;
  Sizes sizes;         // Of the workload's symbols.
  std::string target;  // Target::ToString().
  Schedule schedule;
  std::string weight_layout;
  // Normalised, so that records of one workload and target can be compared.
  double cost_us = 0;
  double default_cost_us = 0;  // Of the default schedule at the same size; 0 if unknown.
  int generator_version = kGeneratorVersion;
  int64_t trial = 0;
  std::string machine;          // That timed it.
  std::string library_version;  // Empty for generated code.
};

// A workload at a size: the unit of tuning and of lookup.
struct TuningPoint {
  int workload = 0;  // In Partition::workloads.
  Sizes sizes;       // Of the workload's symbols.
  int count = 0;     // Steps of the model that use the workload.
  // How often it runs at about this size in one run of the model, on average. The weights of a
  // workload's points add up to the Step::turns of those steps.
  double weight = 0;
};

// Sizes of a workload's symbols, and how many of a step's turns each stands for.
using WeightedSizes = std::map<Sizes, double>;

// The few sizes that stand for those at which a model was really run. Wherever one is given that is
// not empty, it takes the place of the typical sizes and the ladder.
struct SizeMix {
  bool empty() const { return runs.empty(); }

  WeightedSizes runs;  // Of all the model's symbols, with shares of the runs that add up to 1.
  Sizes heaviest;      // The one of them with the largest share of the time.
};

WeightedSizes SizesOfStep(const Step& step, const Dimensions& dimensions, const SizeMix& mix = {});

// The sizes of the model's symbols at which it is timed as a whole: the commonest.
Sizes CommonestSizes(const Dimensions& dimensions, const SizeMix& mix = {});

// A workload without symbols has one point. Otherwise the typical sizes have most of the weight,
// and a short geometric ladder over the ranges has the rest. An open range has no top, so a step
// that depends on one is tuned at typical sizes alone. Ordered by workload, then by sizes.
std::vector<TuningPoint> TuningPoints(const Partition& partition, const Dimensions& dimensions,
                                      const SizeMix& mix = {});

// A workload's heaviest point has the most operations, times its weight. Without records it decides
// the weight layout, which all sizes share. With records, a layout is ruled out if it takes this
// many times as long there as the best, so that tuning small sizes does not spoil the large ones.
inline constexpr double kBarredSlowdown = 1.25;

enum class Match : uint8_t {
  kExact,    // Every tuning point has a record of this workload, size and target.
  kNear,     // Some schedule comes from a record of another size, target or similar workload.
  kDefault,  // No record was of use.
};
// "exact", "near" or "default".
const char* MatchName(Match match);

// A schedule, and the sizes that it serves.
struct Variant {
  Schedule schedule;
  // Boxes in the workload's symbols, which a step's Step::sizes give at run time. Each names only
  // the symbols that it restricts, and no two of a workload's boxes overlap. Empty for the last
  // variant, which serves all other sizes.
  std::vector<SymbolRanges> regions;
};

struct PlannedPoint {
  TuningPoint point;
  int variant = 0;
  // The record that the variant comes from, if it was measured at this very point.
  std::optional<Record> record;
};

struct WorkloadPlan {
  Match match = Match::kDefault;
  // Whether a record in use was measured with an older code generator.
  bool stale = false;
  // Empty for an exact match. Otherwise what sets the nearest record apart, as in
  // "the nearest record is for 4 threads, not 2", or that there is none.
  std::string difference;
  std::string weight_layout;      // Of all variants but perhaps those for far sizes.
  std::vector<Variant> variants;  // Never empty. Each passes Space::Check, or is a library call.
  std::vector<PlannedPoint> points;

  // The position in `variants` of the one that serves `sizes`.
  int VariantFor(const Sizes& sizes) const;
};

struct Plan {
  std::vector<WorkloadPlan> workloads;  // One for each of Partition::workloads.
};

// The sizes that a plan must be fast at. It is right at all.
enum class FastAt : uint8_t {
  kAllSizes,      // Open ranges get variants for sizes far from the typical, where those pay.
  kTuningPoints,  // Quicker to plan.
};

// A pure function, whatever the order of `records`. Those of use have the key or the family of a
// workload, at any size and for any target; the rest are ignored, as is a schedule that fails
// Space::Check or is of another backend than the workload.
//
// At each measured size the cheapest schedule wins. Where the winners at two neighbouring sizes
// were each measured at the other's size too, the boundary is where their costs cross; otherwise it
// is at the geometric mean of the two sizes.
//
// A workload with no record of its own takes its schedule in `starts`, if it has one there, and so
// that weight layout.
Plan MakePlan(const Partition& partition, const Dimensions& dimensions, const Target& target,
              std::span<const Record> records, FastAt fast_at = FastAt::kAllSizes,
              const SizeMix& mix = {}, const std::map<int, Schedule>& starts = {});

}  // namespace whet
