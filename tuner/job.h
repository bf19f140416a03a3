// Spends one model's budget on its points.
//
// First every point gets a record. After that a challenger is confirmed as soon as there is one,
// and otherwise the next batch goes to the point where a second is expected to save the model most.
//
// The variants of a workload with symbolic sizes must share one packed copy of its weights. So its
// heaviest point, the leader, is searched alone at first. The best layouts are then tried at every
// size, and all keep to the one that does best overall. Near the end, neighbouring sizes time each
// other's winners, from which the planner finds where to switch between them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "compiler/schedule/target.h"
#include "proto/whet.pb.h"
#include "tuner/point.h"

namespace whet {

struct JobPoint {
  std::shared_ptr<Point> point;
  std::string label;
  int workload = 0;   // A workload's points are together, in order of size.
  double weight = 0;  // TuningPoint::weight.
};

class Job {
 public:
  // `summary` has the limits, and the progress so far if the job is being resumed.
  Job(v1::Job summary, Target target, std::vector<JobPoint> points, int64_t weight_bytes,
      uint64_t seed);

  int64_t id() const { return summary_.id(); }
  int priority() const { return summary_.priority(); }
  const Target& target() const { return target_; }
  int64_t weight_bytes() const { return weight_bytes_; }
  bool ended() const { return HasEnded(summary_); }
  v1::Job Summary(absl::Time now) const;
  // The infinite future before the first batch, or without a time limit.
  absl::Time deadline() const;

  struct Assignment {
    std::shared_ptr<Point> point;
    Batch batch;
    absl::Time finish_by;
  };
  // Nothing if there is no work until a batch comes back, or if the job has just ended.
  std::optional<Assignment> Next(absl::Time now);
  // Every assignment must be handed back, with what it added if it was measured.
  void Release(const Assignment& assignment, const Point::Tally& tally = {});

  // Ends the job as done, or as failed if some point could not be measured at all.
  void Finish(absl::Time now);
  void End(v1::Job::State state, const std::string& message, absl::Time now);

 private:
  struct Member : JobPoint {
    size_t leader = 0;    // The position of the workload's leader.
    LayoutFilter layout;  // That all of the workload's points keep to.
    // Its part of the workload's time, by weight alone: a share of a small size's time matters as
    // much to whoever runs that size.
    double stake_us = 0;
    bool exhausted = false;
  };

  absl::Duration Elapsed(absl::Time now) const;
  double Progress(absl::Time now) const;
  int64_t TrialsLeft() const;
  static std::string ChooseLayout(std::span<const Member> workload);
  void UpdateWorkloads(double progress);
  std::vector<Schedule> VisitorsOf(size_t position, double progress) const;
  std::optional<Assignment> NextConfirming(absl::Time now, double progress);
  std::optional<Assignment> NextScreening(absl::Time now, double progress);
  std::optional<Assignment> NextAt(absl::Time now, double progress);

  v1::Job summary_;
  Target target_;
  std::vector<Member> members_;
  std::vector<size_t> heaviest_first_;
  int64_t weight_bytes_;
  Random random_;
  std::optional<absl::Time> start_;  // As if the job had run without a break.
  int batches_under_way_ = 0;
  int64_t trials_under_way_ = 0;
  double least_progress_ = 0;
};

}  // namespace whet
