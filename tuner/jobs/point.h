// One workload at one size on one target: what has been measured there, and what to measure next.
// Jobs that need the same point share it. If they rule out different implementations, each has a
// Point of its own, which ignores the schedules that it rules out. Of such *siblings*, only one at
// a time may have a confirming round out.
//
// Rounds are of two kinds. A screening round times new schedules beside the record, cheaply. Any
// that seem faster are challengers, and a confirming round checks their whole output and times them
// again. Only the second timing can make a record, because the first has a selection bias. A
// later confirming round revises the costs of its candidates, and so may take a record back.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "compiler/graph/planning/plan.h"
#include "database/database.h"
#include "tuner/search/search.h"

namespace whet {

// What one lease measures.
struct Batch {
  Schedule incumbent;
  std::vector<Schedule> candidates;
  bool confirm = false;
  // How many of its schedules were never timed. One that is borrowed from another size is not new.
  int new_trials = 0;
  // In a rematch: the candidate that an untuned build runs at this size.
  std::optional<Schedule> untuned;
};

// If set, only schedules with this weight layout are considered.
using LayoutFilter = std::optional<std::string>;

class Point {
 public:
  struct KnownSchedule {
    Schedule schedule;
    std::string weight_layout;
    double cost = 0;  // 0 if it failed.
    bool confirmed = false;
    int failures = 0;
    bool skipped = false;         // It was a challenger, but a confirming round had no room for it.
    bool wrong = false;           // One of the failures was a wrong result.
    std::string library_version;  // The one that a confirmed library call was timed with.
  };

  struct SiblingState {
    bool confirming = false;  // One of them has a confirming round out.
    int64_t confirmed_rounds = 0;
  };

  // `restricted` says that the search rules out some implementations.
  Point(PointKey key, Search search, bool restricted, std::shared_ptr<SiblingState> siblings,
        const PointHistory& history);
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;

  // Replaces what the point knows with the stored trials. REQUIRES: !is_confirming().
  void Load(const PointHistory& history);

  // Whether a sibling has stored a confirming round since the point was last loaded.
  bool needs_reload() const { return rounds_known_ != siblings_->confirmed_rounds; }
  const std::shared_ptr<SiblingState>& siblings() const { return siblings_; }

  int64_t id() const { return id_; }
  const PointKey& key() const { return key_; }
  Search& search() { return search_; }

  // The cheapest confirmed schedule of generated code, which other schedules are timed beside; null
  // if there is none. The pointer is valid until the next Load or Accept.
  const KnownSchedule* Best(const LayoutFilter& layout = std::nullopt) const;
  const KnownSchedule* BestCall(const std::string& backend) const;
  bool HasRecordOf(const std::string& implementation) const;
  bool IsRecorded(const Schedule& schedule) const;
  // The best of each other implementation that does less arithmetic than the record, and is not far
  // behind it. Such a one may have lost only because the core was shared at the time.
  std::vector<Schedule> Contenders(const LayoutFilter& layout) const;
  // Has the search try a schedule next that took the share `gain` off a similar workload's time.
  void Suggest(const Schedule& foreign, double gain);
  // All confirmed schedules of the backend.
  std::vector<Record> Records(const std::string& backend) const;
  // Whether the schedule has given a wrong result, or failed twice.
  bool HasFailedForGood(const Schedule& schedule) const;
  // Whether it is still to be confirmed, or was confirmed with another version of its library.
  bool NeedsConfirming(const Schedule& schedule, const std::string& library_version) const;
  // Imported or stale records that are still to be timed here.
  const std::vector<Schedule>& rivals() const { return rivals_; }
  void AddRivals(const std::vector<std::string>& schedules);
  int64_t trials() const { return std::ssize(tried_); }
  double unit_us() const { return scale_.unit_us; }
  void SetUnit(double unit_us);
  std::set<std::string> ConfirmedLayouts() const;
  // The best time so far, in `layout` if that has a record; the analytic estimate before any.
  double best_us(const LayoutFilter& layout = {}) const;
  double default_us() const;  // best_us() if it is not known.
  // What one more trial is expected to take off best_us(), as a share of it.
  double expected_gain() const;
  absl::Duration time_per_trial() const;
  // Why nothing more can be measured here; empty while something can.
  const std::string& fault() const { return fault_; }
  void ClearFault();
  bool is_confirming() const { return siblings_->confirming; }

  // A confirming round, if one is due and none is under way: for the first record, for challengers,
  // or for those schedules of other sizes, `borrowed`, that are not confirmed here yet.
  std::optional<Batch> Confirm(const LayoutFilter& layout, std::span<const Schedule> borrowed,
                               bool may_try_new, Random& random);
  // A confirming round for schedules that no search proposed, if there are any. Requires a record.
  std::optional<Batch> Compare(std::vector<Schedule> schedules, const LayoutFilter& layout = {});
  // In place of all other rounds, if the target has a GPU: a confirming round for those of
  // `schedules` and the rivals that are due with a worker's `libraries`.
  std::optional<Batch> CompareOnDevice(
      std::span<const Schedule> schedules,
      const google::protobuf::Map<std::string, std::string>& libraries);
  // A screening round. Requires a record. Nothing if the search finds no untried schedule.
  std::optional<Batch> Screen(const Search::Request& request, Random& random);
  // Must be called for every batch, measured or not.
  void Release(const Batch& batch);

  struct Verdict {
    Round round;
    Scale scale;
  };
  // Turns times into costs, and changes nothing. `slowdown` is how much slower than usual the
  // machine was. `results` is not trusted: a measurement that is not valid makes no trial.
  Verdict Judge(const Batch& batch, const v1::Results& results, double slowdown) const;

  struct TrialCounts {
    int new_trials = 0;
    int failures = 0;
  };
  // Counts the round's new trials, as Batch does.
  TrialCounts Count(const Round& round) const;
  // Applies a verdict that has been stored. `error` is the worker's, if it had one.
  void Accept(const Verdict& verdict, const std::string& error, absl::Duration duration);

 private:
  const KnownSchedule* Incumbent(const LayoutFilter& layout) const;
  void ApplyRound(const Round& round);
  void RankConfirmed();
  void PruneScreened();
  bool IsValid(const Schedule& schedule) const;
  std::string LayoutOf(const Schedule& schedule) const;
  std::optional<Schedule> FirstIncumbent(Random& random);
  std::vector<Schedule> TakeChallengers(const LayoutFilter& layout);
  double CostOf(const Batch& batch, const Schedule& candidate, double ratio, double incumbent_cost,
                double slowdown) const;
  Trial MakeTrial(const Schedule& schedule, const v1::Measurement& measurement) const;

  int64_t id_;
  PointKey key_;
  int threads_;
  Search search_;
  bool restricted_;
  std::shared_ptr<SiblingState> siblings_;
  int64_t rounds_known_ = 0;  // SiblingState::confirmed_rounds, as of the last Load or Accept.
  Scale scale_;
  std::deque<double> recent_units_us_;
  absl::flat_hash_set<Fingerprint> tried_;
  // By the schedule's text. Of those that were only screened, only the fastest few are kept.
  std::map<std::string, KnownSchedule> known_;
  std::vector<const KnownSchedule*> confirmed_;  // Cheapest first.
  std::vector<Schedule> rivals_;

  int64_t trials_under_way_ = 0;
  double recent_gain_ = 0;  // Per trial.
  std::optional<absl::Duration> time_per_trial_;
  int records_since_default_ = 0;  // Since the default schedule was last timed.
  int empty_rounds_ = 0;
  std::string fault_;
};

}  // namespace whet
