// Gives the search and random sampling the same number of real trials in the same space.
//
//   search_duel WORKLOAD_TEXT TRIALS SEED
//
// Prints a line for the search and one for sampling: the speeds of its best schedule and of its
// median trial, as multiples of the default schedule's. The best are timed in a round of their own,
// so a lucky trial flatters neither.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "compiler/ir/text/text.h"
#include "measure/harness/harness.h"
#include "measure/rounds/lease_runner.h"
#include "proto/status.h"
#include "tuner/jobs/point_samples.h"
#include "tuner/search/search.h"

namespace whet {
namespace {

constexpr int kBatch = 8;
constexpr size_t kFinalists = 4;
constexpr double kFinishingFrom = 0.7;
constexpr int kMostDrawsPerTrial = 100;

struct Timed {
  Schedule schedule;
  std::optional<double> cost;  // Over the default's. Absent for a failure.
};

struct Outcome {
  Schedule best;
  double median_cost;
};

class Duel {
 public:
  Duel(const Program& workload, int trials, uint64_t seed)
      : workload_(ToString(workload)),
        space_(workload, {}, HostTarget()),
        trials_(trials),
        random_(seed) {}

  absl::StatusOr<Outcome> Searched() {
    Search search(space_, std::make_shared<CostModel>(), /*group=*/0);
    search.Observe(space_.Default(), 1.0);
    std::vector<Timed> tried;
    while (std::ssize(tried) < trials_) {
      const int done = static_cast<int>(tried.size());
      const std::vector<Schedule> batch =
          search.Propose({.count = std::min(kBatch, trials_ - done),
                          .finishing = done >= kFinishingFrom * trials_},
                         random_);
      if (batch.empty()) break;
      WHET_ASSIGN_OR_RETURN(const std::vector<Timed> round, Time(batch, /*confirm=*/false));
      for (const Timed& timed : round) search.Observe(timed.schedule, timed.cost);
      tried.insert(tried.end(), round.begin(), round.end());
    }
    return Winner(std::move(tried));
  }

  absl::StatusOr<Outcome> Sampled() {
    std::set<std::string> seen = {space_.Default().ToString()};
    std::vector<Schedule> samples;
    for (int i = 0; i < kMostDrawsPerTrial * trials_ && std::ssize(samples) < trials_; ++i) {
      Schedule sample = space_.Sample(random_);
      if (seen.insert(sample.ToString()).second) samples.push_back(std::move(sample));
    }
    std::vector<Timed> tried;
    for (auto first = samples.begin(); first != samples.end();) {
      const auto last = std::ranges::next(first, kBatch, samples.end());
      WHET_ASSIGN_OR_RETURN(const std::vector<Timed> round, Time({first, last}, /*confirm=*/false));
      tried.insert(tried.end(), round.begin(), round.end());
      first = last;
    }
    return Winner(std::move(tried));
  }

  // One round against the default.
  absl::StatusOr<std::vector<Timed>> Time(const std::vector<Schedule>& schedules, bool confirm) {
    v1::Lease lease;
    lease.set_workload(workload_);
    lease.set_target(HostTarget().ToString());
    lease.set_incumbent(space_.Default().ToString());
    lease.set_confirm(confirm);
    for (const Schedule& schedule : schedules) lease.add_candidates(schedule.ToString());
    const v1::Results results = runner_.Measure(lease);
    if (!IsTimed(results.incumbent())) {
      return absl::InternalError("cannot time the default: " + results.error() +
                                 results.incumbent().message());
    }
    std::vector<Timed> round;
    for (const Schedule& schedule : schedules) round.push_back({schedule});
    for (int i = 0; i < results.candidates_size(); ++i) {
      const v1::Measurement& candidate = results.candidates(i);
      if (candidate.outcome() == v1::Measurement::WRONG_RESULT) {
        return absl::InternalError(lease.candidates(i) + ": " + candidate.message());
      }
      if (IsTimed(candidate)) round[i].cost = RatioToIncumbent(candidate, /*confirm=*/false);
    }
    return round;
  }

 private:
  static void Rank(std::vector<Timed>& trials) {
    std::erase_if(trials, [](const Timed& timed) { return !timed.cost; });
    std::ranges::sort(trials, {}, &Timed::cost);
  }

  // The fastest few are timed again, as the tuner does before it makes a record.
  absl::StatusOr<Outcome> Winner(std::vector<Timed> tried) {
    Rank(tried);
    std::vector<Schedule> finalists;
    for (size_t i = 0; i < std::min(kFinalists, tried.size()); ++i) {
      finalists.push_back(tried[i].schedule);
    }
    WHET_ASSIGN_OR_RETURN(std::vector<Timed> finals, Time(finalists, /*confirm=*/true));
    Rank(finals);
    if (finals.empty()) return absl::InternalError("no schedule could be timed");
    return Outcome{finals[0].schedule, tried[tried.size() / 2].cost.value_or(0)};
  }

  std::string workload_;
  Space space_;
  int trials_;
  Random random_;
  Progress progress_;
  LeaseRunner runner_{BuildSchedule, progress_};
};

absl::Status PrintDuel(const char* text, int trials, uint64_t seed) {
  WHET_ASSIGN_OR_RETURN(const Program workload, ParseProgram(text));
  WHET_RETURN_IF_ERROR(CheckSizes(workload, {}));
  Duel duel(workload, trials, seed);
  WHET_ASSIGN_OR_RETURN(const Outcome searched, duel.Searched());
  WHET_ASSIGN_OR_RETURN(const Outcome sampled, duel.Sampled());
  WHET_ASSIGN_OR_RETURN(const std::vector<Timed> round,
                        duel.Time({searched.best, sampled.best}, /*confirm=*/true));
  for (const auto& [timed, median_cost] :
       {std::pair(round[0], searched.median_cost), std::pair(round[1], sampled.median_cost)}) {
    if (!timed.cost) return absl::InternalError("cannot time " + timed.schedule.ToString());
    std::printf("%f %f\n", 1 / *timed.cost, 1 / median_cost);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace whet

int main(int argc, char** argv) {
  int trials = 0;
  uint64_t seed = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &trials) || !absl::SimpleAtoi(argv[3], &seed)) {
    std::fputs("usage: search_duel WORKLOAD_TEXT TRIALS SEED\n", stderr);
    return 2;
  }
  const absl::Status status = whet::PrintDuel(argv[1], trials, seed);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
