// Times the best few plans of a model as wholes, because sums of parts mislead: each part was timed
// at its own moment, in caches that only imitate those inside the model.
//
// The first round has the stored plan, the untuned model, the fastest cover, and given time, the
// default cover and the fastest in each single backend and layout. Its times for each step put the
// records on one scale, and show which of a workload's schedules is the faster inside the model. If
// another plan is then the fastest, a second round times it beside the winner.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "compiler/graph/planning/graph_plan.h"
#include "database/database.h"

namespace whet {

struct Finalist {
  std::string name;
  GraphPlan plan;
  std::vector<Record> records;  // Those that it uses.
  double predicted_us = 0;
};

// The times of steps inside the model, by the key of a workload with one point and by schedule.
using InsideTimes = std::map<std::string, std::map<std::string, std::vector<double>>>;

struct FinalsVerdict {
  PlanRound round;  // Without its worker, and without `units_us`.
  // Measured over recorded time: for the points that ran, by their position in
  // Alternatives::points; and for the model as a whole.
  std::map<int, double> corrections;
  double correction = 1;
  InsideTimes inside_us;
};

// The time that rounds of whole models take. All of it is zero if the model has no need of them.
struct FinalsCost {
  // For a round that only times the best plan against the untuned one.
  absl::Duration least() const { return loading + 2 * per_plan; }
  // For both rounds, with as many plans as there usually are.
  absl::Duration ample() const { return loading + 12 * per_plan; }
  // How many plans a round of this length has room for. At least two.
  int PlansWithin(absl::Duration time) const;

  absl::Duration loading;
  absl::Duration per_plan;
};

class Finals {
 public:
  // The records of the cover's workloads, as they are now.
  using RecordSource = std::function<std::vector<Record>(const Cover&)>;

  // `alternatives` must outlive this.
  Finals(const Alternatives& alternatives, Target target, std::optional<StoredPlan> stored_plan);

  FinalsCost CostFor(const Cover& cover, double latency_us, int64_t weight_bytes) const;

  // The plans for the next round, the incumbent first; none when the finals are over. `untuned` has
  // the records of the fallback's default schedules, or nothing to leave that plan out. That plan
  // and the fastest by records are among them however few `most` is.
  std::vector<Finalist> NextRound(const std::vector<double>& points_us, const Cover& fallback,
                                  const RecordSource& records_of,
                                  const std::vector<Record>& untuned, int most) const;
  v1::ModelRound Describe(const std::vector<Finalist>& finalists) const;
  // Changes nothing. The round has no entries if nothing was measured.
  FinalsVerdict Judge(const std::vector<Finalist>& finalists, const v1::Results& results,
                      double slowdown) const;
  void Accept(const std::vector<Finalist>& finalists, const FinalsVerdict& verdict);

  const std::string& key() const { return key_; }
  int rounds() const { return rounds_; }
  const std::optional<Finalist>& champion() const { return champion_; }
  bool had_stored_plan() const { return stored_plan_.has_value(); }

 private:
  std::optional<Finalist> MakeFinalist(std::string name, const Cover& cover,
                                       const std::vector<Record>& records) const;
  std::vector<std::pair<std::string, Cover>> CandidateCovers(const std::vector<double>& points_us,
                                                             const Cover& fallback) const;
  Sizes SizesOf(const Step& step) const;
  v1::Plan Stored(const Finalist& finalist) const;
  void Correct(const std::vector<Finalist>& finalists, const std::vector<double>& totals_us,
               FinalsVerdict& verdict) const;

  const Alternatives& alternatives_;
  Target target_;
  std::optional<StoredPlan> stored_plan_;
  std::string key_;
  Sizes sizes_;  // Of the model's symbols, in the rounds.
  int rounds_ = 0;
  std::vector<Finalist> tried_;
  InsideTimes inside_us_;
  std::optional<Finalist> champion_;
  google::protobuf::RepeatedPtrField<v1::Plan::Rival> beaten_;  // Lost to the champion.
};

}  // namespace whet
