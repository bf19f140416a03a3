// Chooses among a model's alternatives, from records.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/graph/planning/alternatives.h"
#include "compiler/graph/planning/plan.h"

namespace whet {

// A stored plan, which was the fastest when whole models were timed against each other.
struct StoredPlan {
  Cover cover;
  std::vector<Record> records;  // The only ones that it uses.
};

// What is known about a model's workloads.
struct Evidence {
  std::vector<Record> records;
  // Library calls that have failed, without costs.
  std::vector<Record> refuted;
  std::optional<StoredPlan> stored_plan;
};

struct GraphPlan {
  Cover cover;
  Partition partition;
  Plan plan;
  bool is_stored = false;  // Whether it is the stored plan, Evidence::stored_plan.
};

// The stored plan, if it suits the alternatives. Otherwise the cover with the fewest steps that
// have no record, and then the least time. A pure function, whatever the order of the records.
GraphPlan PlanGraph(const Alternatives& alternatives, const Target& target,
                    const Evidence& evidence);

// The schedules for one cover.
GraphPlan PlanCover(const Alternatives& alternatives, const Cover& cover, const Target& target,
                    std::span<const Record> records, FastAt fast_at = FastAt::kAllSizes);

// For each point, its cheapest record in the workload's backend. Null if it has none.
std::vector<const Record*> BestRecords(const Alternatives& alternatives, const Target& target,
                                       std::span<const Record> records);

// The time of each option in one run of the model, given that of each point. An option is
// kUnavailable if one of its points is.
std::vector<double> OptionTimes(const Alternatives& alternatives,
                                std::span<const double> points_us);

// The cover of least time. Times of different workloads are taken at different moments, so an
// option that is not in `fallback` must win by a margin. An option in `fallback` may be unmeasured,
// and is then chosen only if nothing else will do.
Cover FastestCover(const Alternatives& alternatives, std::vector<double> options_us,
                   const Cover& fallback);

}  // namespace whet
