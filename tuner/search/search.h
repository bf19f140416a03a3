// Proposes schedules for one workload at one size, and is told what they cost. It never compiles,
// times or stores, and all of its state can be rebuilt by observing stored trials.
//
// A workload gets about a hundred trials and starts from a decent default. Candidates are bred from
// the best schedules so far by a few generations of mutation and, to finish, are the best one's
// neighbours along each choice. Those with the highest expected improvement are proposed.
//
// Evolution is most of a daemon's work, so one run of it serves several batches when the next would
// start from the same trials, as while batches are out, or when workers are waiting for the tuner.
// A lone worker gets a fresh run for every batch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/schedule/space/space.h"
#include "tuner/search/cost_model.h"

namespace whet {

// A hash of a schedule's text, for large sets. A collision only leaves one schedule untried.
using Fingerprint = size_t;
inline Fingerprint FingerprintOf(const std::string& text) { return std::hash<std::string>()(text); }

class Search {
 public:
  struct Request {
    int count = 1;
    // If set, only schedules with this layout are proposed.
    std::optional<std::string> weight_layout;
    // The budget is nearly spent: prefer coordinate descent to evolution.
    bool finishing = false;
    // The best schedules of other workloads, which are adapted and then compete like any other.
    std::span<const Schedule> hints;
  };

  // Adds its trials to `model` under `group`, which no other live search may use.
  Search(Space space, std::shared_ptr<CostModel> model, int64_t group);

  const Space& space() const { return space_; }
  // Finding it takes up to tens of milliseconds, and a model may have thousands of points. So that
  // is left until it is asked for or something is proposed.
  const Schedule& default_schedule() const;
  bool has_found_default() const { return default_.has_value(); }

  // Takes the best schedule of a similar workload or another target, to adapt and propose next.
  void AddSeed(Schedule foreign);

  // How many workers are waiting for the caller, besides the one that it is serving.
  void SetWaitingWorkers(int count) { waiting_workers_ = count; }

  // Schedules that were never observed or proposed. Fewer than asked for only if no more are found.
  std::vector<Schedule> Propose(const Request& request, Random& random);
  // Takes back a proposal that will not be measured.
  void Withdraw(const Schedule& schedule);

  // `cost` is in any unit that stays the same, and absent for a failure. A later observation of a
  // schedule replaces an earlier one.
  void Observe(const Schedule& schedule, std::optional<double> cost);

 private:
  struct Observed {
    int serial;
    Schedule schedule;
    std::optional<double> cost;
  };
  class Population;

  bool IsUntried(Fingerprint schedule) const;
  bool MatchesLayout(const Schedule& schedule, const Request& request) const;
  // Up to `most` timed schedules: the fastest half in order, and then the latest of the rest.
  std::vector<const Observed*> SelectTrials(size_t most) const;
  void PruneObserved();
  void AdaptSeeds();
  std::vector<Schedule> Choose(const Request& request, Random& random) const;

  Space space_;
  mutable std::optional<Schedule> default_;
  // The cost model is given estimates relative to this one: that of the first schedule observed,
  // which is the default unless that is ruled out. 0 until it is needed.
  double unit_estimate_ = 0;
  std::shared_ptr<CostModel> model_;
  int64_t group_;
  int waiting_workers_ = 0;
  std::vector<Schedule> foreign_seeds_;  // Not adapted yet.
  std::vector<Schedule> seeds_;
  bool has_fusions_ = false;                       // Whether OtherFusions have been added to those.
  absl::flat_hash_map<Fingerprint, int> serials_;  // Of all that were observed, in order.
  std::vector<Observed> observed_;  // Those that the local model may yet need, oldest first.
  absl::flat_hash_set<Fingerprint> pending_;
  std::vector<Schedule> spares_;  // Chosen, but not yet proposed. The most promising first.
};

}  // namespace whet
