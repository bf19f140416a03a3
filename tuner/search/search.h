// Proposes schedules for one workload at one size, and is told what they cost. It never compiles,
// times or stores, and all of its state can be rebuilt by observing stored trials.
//
// A workload gets about a hundred trials and starts from a decent default. Candidates are bred from
// the best schedules so far by a few generations of mutation and, to finish, are the best one's
// neighbours along each choice. Those with the highest expected improvement are proposed.
//
// Breeding is most of a daemon's work, so one breeding serves several batches when the next would
// start from the same evidence, as while batches are out, or when workers are queueing for it. A
// lone worker gets a fresh one every time.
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

// Stands for a schedule's text where many are remembered. Two that collide cost one trial.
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
    // Winners elsewhere, which are adapted and then compete like any other schedule.
    std::span<const Schedule> hints;
  };

  // Teaches `model` under `group`, which no other live search may use.
  Search(Space space, std::shared_ptr<CostModel> model, int64_t group);

  const Space& space() const { return space_; }
  // Finding it takes up to tens of milliseconds, and a model may have thousands of points. So that
  // is left until it is asked for or something is proposed.
  const Schedule& default_schedule() const;
  bool has_found_default() const { return default_.has_value(); }

  // The winner for a similar workload or another target, adapted, is among the next proposals.
  void AddSeed(Schedule foreign);

  // How many workers are waiting for the caller, besides the one that it is serving.
  void SetCrowd(int crowd) { crowd_ = crowd; }

  // Schedules that were neither observed nor proposed before. Fewer than asked for only if no more
  // can be found.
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
  class Pool;

  bool IsUntried(Fingerprint schedule) const;
  bool Suits(const Schedule& schedule, const Request& request) const;
  // Up to `most` timed schedules: the fastest in order, and then as many of the latest.
  std::vector<const Observed*> Evidence(size_t most) const;
  void ForgetStale();
  void AdaptSeeds();
  std::vector<Schedule> Choose(const Request& request, Random& random) const;

  Space space_;
  mutable std::optional<Schedule> default_;
  // What the cost model sees estimates as shares of: that of the first schedule to be observed,
  // which is the default unless that is ruled out. 0 until it is needed.
  double unit_estimate_ = 0;
  std::shared_ptr<CostModel> model_;
  int64_t group_;
  int crowd_ = 0;
  std::vector<Schedule> foreign_seeds_;  // Not adapted yet.
  std::vector<Schedule> seeds_;
  absl::flat_hash_map<Fingerprint, int> serials_;  // Of all that were observed, in order.
  std::vector<Observed> observed_;                 // Those that may yet be evidence, oldest first.
  absl::flat_hash_set<Fingerprint> pending_;
  std::vector<Schedule> spares_;  // Chosen, but not yet proposed. The most promising first.
};

}  // namespace whet
