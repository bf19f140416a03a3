// The points that one job has opened, and which of them gets the next batch.
//
// Those that are required get a record first. After that a challenger is confirmed as soon as there
// is one, and otherwise the batch goes to the point where a second is expected to save most.
//
// The variants of a workload with symbolic sizes must share one packed copy of its weights. So its
// heaviest point, the leader, is searched alone at first. The best layouts are then tried at every
// size, and all keep to the one that does best overall. Near the end, neighbouring sizes time each
// other's winners, from which the planner finds where to switch between them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "compiler/graph/planning/graph_plan.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/jobs/plan_explorer.h"
#include "tuner/jobs/point.h"

namespace whet {

// The shares of the budget after which each phase begins.
inline constexpr double kLayoutsFixed = 0.3;
inline constexpr double kDescent = 0.7;
inline constexpr double kCrossing = 0.85;

// Gives the shared Point of each of these positions in parsed.alternatives.points.
using PointOpener = std::function<absl::StatusOr<std::vector<std::shared_ptr<Point>>>(
    const ParsedJob& parsed, std::span<const int> positions)>;

class JobPoints {
 public:
  // `parsed` must outlive this.
  JobPoints(const ParsedJob& parsed, const Evidence& evidence, PointOpener open);

  // Opens the points of these workloads, which are then due for a record.
  absl::Status Open(std::span<const int> workloads);
  // Both are by point. A point with a `required` weight must get a record, and budget goes by the
  // `stakes`. Opens what is needed.
  absl::Status Weigh(const std::vector<double>& required, const std::vector<double>& stakes);

  struct Occasion {
    absl::Time now;
    absl::Time deadline;
    double progress = 0;
    int64_t trials_left = 0;
    const google::protobuf::Map<std::string, std::string>& libraries;  // The worker's.
  };
  struct Work {
    std::shared_ptr<Point> point;
    Batch batch;
    absl::Time finish_by;
  };
  std::optional<Work> Next(const Occasion& occasion, Random& random);

  // Of every point, open or not.
  std::vector<PointTimes> Times() const;
  // Whether each open point has a record or cannot get one.
  bool AllSettled() const;
  // Whether one that is required has failed in a library, so that another cover is needed.
  bool HasRefutedRequirement() const;
  bool IsConfirming() const;
  bool AllExhausted() const;
  bool HasNewRecords() const;

  struct Totals {
    int points = 0;  // With a weight.
    int with_record = 0;
    double default_us = 0;
    double best_us = 0;
    std::string fault;  // Of some point that has no record and cannot get one.
  };
  Totals Sum(const std::vector<double>& weights) const;

  // The confirmed schedules of the cover's workloads. Opens them if it can.
  std::vector<Record> RecordsOf(const Cover& cover);
  // Of those, the ones that a build without records would use.
  std::vector<Record> DefaultRecordsOf(const Cover& cover);
  // By the id of each open point: its scale, times its own correction or else the general one.
  std::map<int64_t, double> CorrectedUnits(const std::map<int, double>& own, double general) const;
  void Rescale(const std::map<int64_t, double>& units_us, double general);

 private:
  struct Member {
    std::shared_ptr<Point> point;  // Null until it is opened.
    const Workload* workload = nullptr;
    std::vector<Schedule> calls;  // If the workload is a library's: the ways to call it.
    PointTimes stored;            // What was known when the job began.
    bool required = false;
    double weight = 0;
    double operations = 0;
    double rough_us = 0;
    size_t leader = 0;    // The position of the workload's leader.
    LayoutFilter layout;  // That all of the workload's points keep to.
    // Its part of the workload's time, by weight alone: a share of a small size's time matters as
    // much to whoever runs that size.
    double stake_us = 0;
    bool exhausted = false;
    bool implementations_tried = false;

    bool is_library() const { return !calls.empty(); }
    const Point::Known* Best() const;
    bool HasFailed() const;
    double best_us() const;
    double default_us() const;  // What it would take untuned: in a library, by the first call.
  };

  std::vector<std::span<const Member>> OpenWorkloadsOf(const Cover& cover);
  std::span<Member> MembersOf(int workload);
  static const Member& HeaviestOf(std::span<const Member> workload);
  static std::string ChooseLayout(std::span<const Member> workload);
  void UpdateWorkloads(double progress);
  std::vector<Schedule> VisitorsOf(size_t position, double progress) const;
  bool AwaitsOtherImplementations(size_t position) const;
  std::vector<Schedule> ComparisonsAt(size_t position, const Occasion& occasion) const;
  std::optional<Work> NextConfirming(const Occasion& occasion, Random& random);
  std::optional<Work> NextScreening(const Occasion& occasion, Random& random);

  const ParsedJob& parsed_;
  PointOpener open_;
  std::vector<Member> members_;        // One for each of the job's points.
  std::vector<size_t> first_members_;  // Of each workload, and then the end.
  std::vector<int> open_workloads_;
  std::vector<size_t> heaviest_first_;   // The open members.
  std::vector<std::string> first_best_;  // By member: its best schedule when it was opened.
};

}  // namespace whet
