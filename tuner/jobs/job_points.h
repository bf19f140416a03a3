// The points that one job has opened, and which of them gets the next batch.
//
// The required points get a record first. After that a challenger is confirmed as soon as there is
// one, and otherwise the batch goes to the point where a second of tuning is expected to save most.
// A point's first such batch is the default of each other implementation, and a new record is
// suggested to similar points. *Rematches* time records again, at other moments of the job.
//
// The variants of a workload with symbolic sizes must share one packed copy of its weights. So its
// heaviest point, the *primary*, is searched alone at first. The best layouts are then tried at
// every size, and all sizes keep to the one that does best overall. Near the end, neighbouring
// sizes time each other's best schedules, which tells the planner where to switch between them.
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
inline constexpr double kDescentStarts = 0.7;
inline constexpr double kCrossTimingStarts = 0.85;

// Returns the shared Point for each of these positions in parsed.alternatives.points.
using PointOpener = std::function<absl::StatusOr<std::vector<std::shared_ptr<Point>>>(
    const ParsedJob& parsed, std::span<const int> positions)>;

class JobPoints {
 public:
  // `parsed` must outlive this.
  JobPoints(const ParsedJob& parsed, const Evidence& evidence, PointOpener open);

  // Opens the points of these workloads. Next then gives each a first record.
  absl::Status Open(std::span<const int> workloads);
  // Both are indexed by point. A point with a `required` weight must get a record, and the budget
  // is shared out by `budget_weights`. Opens every point that has either weight.
  absl::Status SetWeights(const std::vector<double>& required,
                          const std::vector<double>& budget_weights);

  struct Request {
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
  std::optional<Work> Next(const Request& request, Random& random);

  // The last rematches: of each new record against what an untuned build runs there. With
  // `has_finals`, only of those that the finals cannot take back one by one.
  std::optional<Work> NextClosing(const Request& request, bool has_finals);
  absl::Duration ClosingTime(bool has_finals) const;

  // Of every point, open or not.
  std::vector<PointTimes> Times() const;
  // Whether each open point has a record or cannot get one.
  bool AllMeasuredOrFailed() const;
  // Whether a required point's library cannot compute it, so that another cover is needed.
  bool RequiredLibraryHasFailed() const;
  bool IsConfirming() const;
  bool AllExhausted() const;
  bool HasNewRecords() const;

  struct Totals {
    int points = 0;  // Those with a weight above 0.
    int with_record = 0;
    double default_us = 0;
    double best_us = 0;
    std::string fault;  // The error of some point that has no record and cannot get one.
  };
  Totals Sum(const std::vector<double>& weights) const;

  // The confirmed schedules of the cover's workloads. Opens them if it can.
  std::vector<Record> RecordsOf(const Cover& cover);
  // Of those, the ones that a build without records would use.
  std::vector<Record> DefaultRecordsOf(const Cover& cover);
  // Returns each open point's Scale::unit_us by its id, times its own correction or else `general`.
  std::map<int64_t, double> CorrectedUnits(const std::map<int, double>& own, double general) const;
  void Rescale(const std::map<int64_t, double>& units_us, double general);

 private:
  struct Entry {
    std::shared_ptr<Point> point;  // Null until it is opened.
    const Workload* workload = nullptr;
    std::vector<Schedule> calls;  // If the workload is a library's: the ways to call it.
    PointTimes stored;            // What was known when the job began.
    bool required = false;
    double weight = 0;
    double operations = 0;
    double rough_us = 0;
    size_t primary = 0;   // The position of the workload's primary point.
    LayoutFilter layout;  // The one that all of the workload's points keep to.
    // The workload's time, divided by the geometric mean of each point's weight and time: a gain at
    // a small size matters to whoever runs that size. In a mix, it is the point's own time.
    double weighted_us = 0;
    bool exhausted = false;
    bool implementations_tried = false;
    int rematches = 0;          // Of its contenders, whether or not it had any.
    bool closed = false;        // It has had its last rematch.
    double suggested_cost = 0;  // Of the record that similar points were last told of.

    bool is_library() const { return !calls.empty(); }
    const Point::KnownSchedule* Best() const;
    bool HasFailed() const;
    double best_us() const;
    double default_us() const;  // The untuned time, which for a library is its first call's.
  };

  std::vector<std::span<const Entry>> OpenWorkloadsOf(const Cover& cover);
  std::span<Entry> EntriesOf(int workload);
  std::span<const Entry> WorkloadAt(size_t position) const;
  static const Entry& HeaviestOf(std::span<const Entry> workload);
  std::string ChooseLayout(std::span<const Entry> workload) const;
  void UpdateWorkloads(double progress);
  static Schedule UntunedAt(const Entry& entry, std::span<const Entry> workload);
  bool AwaitsClosing(size_t position, bool has_finals) const;
  std::optional<Work> NextRematch(const Request& request);
  void SuggestNewRecords();
  std::vector<double> Headrooms() const;
  std::vector<Schedule> SchedulesToBorrow(size_t position, double progress) const;
  bool AwaitsOtherImplementations(size_t position) const;
  std::vector<Schedule> ComparisonsAt(size_t position, const Request& request) const;
  std::optional<Work> NextConfirming(const Request& request, Random& random);
  std::optional<Work> NextScreening(const Request& request, Random& random);

  const ParsedJob& parsed_;
  PointOpener open_;
  std::vector<Entry> entries_;         // One for each of the job's points.
  std::vector<size_t> first_entries_;  // The position of each workload's first, and then the end.
  std::vector<int> open_workloads_;
  std::vector<size_t> heaviest_first_;   // The positions of the open entries.
  std::vector<std::string> first_best_;  // By entry: its best schedule when it was opened.
};

}  // namespace whet
