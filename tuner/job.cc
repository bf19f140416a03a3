#include "tuner/job.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

// The shares of the budget after which each phase begins.
constexpr double kLayoutsFixed = 0.3;
constexpr double kDescent = 0.7;
constexpr double kCrossing = 0.85;

constexpr int64_t kBatchSize = 8;
constexpr size_t kMostHints = 12;
// What confirming a batch's winners takes, in the time of screening trials.
constexpr int64_t kConfirmingTrials = 4;

}  // namespace

Job::Job(v1::Job summary, Target target, std::vector<JobPoint> points, int64_t weight_bytes,
         uint64_t seed)
    : summary_(std::move(summary)),
      target_(std::move(target)),
      heaviest_first_(points.size()),
      weight_bytes_(weight_bytes),
      random_(seed) {
  summary_.set_state(v1::Job::QUEUED);
  // By the estimate, so that every run of the job has the same leaders. The root lets a typical
  // size lead rather than the largest.
  std::vector<double> shares;
  for (JobPoint& point : points) {
    const Search& search = point.point->search();
    shares.push_back(point.weight * std::sqrt(search.space().Estimate(search.default_schedule())));
    members_.push_back({std::move(point)});
  }
  std::iota(heaviest_first_.begin(), heaviest_first_.end(), 0);
  std::ranges::stable_sort(heaviest_first_, std::greater(), [&](size_t i) { return shares[i]; });
  std::map<int, size_t> leaders;
  for (const size_t i : heaviest_first_) {
    members_[i].leader = leaders.try_emplace(members_[i].workload, i).first->second;
  }
}

absl::Duration Job::Elapsed(absl::Time now) const {
  return start_ && !ended() ? std::min(now, deadline()) - *start_
                            : absl::Milliseconds(summary_.elapsed_ms());
}

absl::Time Job::deadline() const {
  return start_ && summary_.time_limit_ms() > 0
             ? *start_ + absl::Milliseconds(summary_.time_limit_ms())
             : absl::InfiniteFuture();
}

double Job::Progress(absl::Time now) const {
  const auto share = [](int64_t used, int64_t limit) {
    return limit > 0 ? static_cast<double>(used) / static_cast<double>(limit) : 0;
  };
  return std::max({least_progress_, share(summary_.trials(), summary_.trial_limit()),
                   share(absl::ToInt64Milliseconds(Elapsed(now)), summary_.time_limit_ms())});
}

int64_t Job::TrialsLeft() const {
  if (summary_.trial_limit() == 0) return std::numeric_limits<int64_t>::max();
  return std::max<int64_t>(0, summary_.trial_limit() - summary_.trials() - trials_under_way_);
}

v1::Job Job::Summary(absl::Time now) const {
  v1::Job summary = summary_;
  summary.set_elapsed_ms(absl::ToInt64Milliseconds(Elapsed(now)));
  summary.set_points(static_cast<int>(members_.size()));
  int with_record = 0;
  double default_us = 0;
  double best_us = 0;
  for (const Member& member : members_) {
    if (member.point->Best() == nullptr) continue;
    ++with_record;
    default_us += member.weight * member.point->default_us();
    best_us += member.weight * member.point->best_us(member.layout);
  }
  summary.set_points_with_record(with_record);
  summary.set_default_us(default_us);
  summary.set_best_us(best_us);
  return summary;
}

// Of the layouts that have records, the one that slows the workload least, as the
// planner counts it. A size with no record in a layout counts in its favour until it has one.
std::string Job::ChooseLayout(std::span<const Member> workload) {
  std::set<std::string> layouts;
  for (const Member& member : workload) layouts.merge(member.point->ConfirmedLayouts());
  const auto regret = [&](const std::string& layout) {
    double sum = 0;
    for (const Member& member : workload) {
      const Point::Known* best = member.point->Best(layout);
      sum += member.weight * (best != nullptr ? best->cost / member.point->Best()->cost : 1);
    }
    return sum;
  };
  return std::ranges::min(layouts, {}, regret);
}

void Job::UpdateWorkloads(double progress) {
  for (auto first = members_.begin(); first != members_.end();) {
    const auto last = std::find_if(first, members_.end(), [&](const Member& member) {
      return member.workload != first->workload;
    });
    const std::span<Member> workload(first, last);
    const Point& leader = *members_[first->leader].point;
    LayoutFilter layout;
    if (workload.size() > 1 && progress >= kLayoutsFixed && leader.Best() != nullptr) {
      layout = ChooseLayout(workload);
    }
    double total_us = 0;
    double total_weight = 0;
    for (const Member& member : workload) {
      total_us += member.weight * member.point->best_us();
      total_weight += member.weight;
    }
    for (Member& member : workload) {
      if (std::exchange(member.layout, layout) != layout) member.exhausted = false;
      member.stake_us = total_weight > 0 ? total_us * member.weight / total_weight : 0;
    }
    first = last;
  }
}

// A point with no record in the layout gets the nearest size's winner to start from.
std::vector<Schedule> Job::VisitorsOf(size_t position, double progress) const {
  const Member& member = members_[position];
  const LayoutFilter& layout = member.layout;
  std::vector<Schedule> visitors;
  const auto invite = [&](size_t other) {
    if (other >= members_.size() || members_[other].workload != member.workload) return;
    if (const Point::Known* best = members_[other].point->Best(layout)) {
      visitors.push_back(best->schedule);
    }
  };
  if (member.point->Best() == nullptr) {
    // So that one layout has records at all sizes, however soon the job ends.
    if (member.leader != position)
      visitors.push_back(members_[member.leader].point->search().default_schedule());
  } else if (member.point->Best(layout) == nullptr) {
    for (size_t step = 1; visitors.empty() && step < members_.size(); ++step) {
      if (position >= step) invite(position - step);
      invite(position + step);
    }
  }
  if (progress >= kCrossing) {
    if (position > 0) invite(position - 1);
    invite(position + 1);
  }
  return visitors;
}

std::optional<Job::Assignment> Job::NextConfirming(absl::Time now, double progress) {
  // Points without a record come first, then those without one in their workload's layout.
  const auto urgency = [&](size_t i) {
    const Point& point = *members_[i].point;
    return point.Best() == nullptr ? 0 : point.Best(members_[i].layout) == nullptr ? 1 : 2;
  };
  std::vector<std::pair<int, size_t>> order;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    order.emplace_back(urgency(heaviest_first_[rank]), rank);
  }
  std::ranges::sort(order);
  for (const auto& [level, rank] : order) {
    const size_t i = heaviest_first_[rank];
    const Member& member = members_[i];

    if (level == 2 && deadline() - now < member.point->time_per_trial()) continue;
    if (std::optional<Batch> batch = member.point->Confirm(
            members_[i].layout, VisitorsOf(i, progress), TrialsLeft() > 0, random_)) {
      return Assignment{member.point, *std::move(batch), deadline()};
    }
  }
  return std::nullopt;
}

std::optional<Job::Assignment> Job::NextScreening(absl::Time now, double progress) {
  if (TrialsLeft() == 0) return std::nullopt;
  std::vector<std::pair<double, size_t>> ranking;
  std::vector<Schedule> hints;
  for (const size_t i : heaviest_first_) {
    const Member& member = members_[i];
    const Point& point = *member.point;
    if (point.Best() == nullptr) continue;
    if (hints.size() < kMostHints) hints.push_back(point.Best()->schedule);
    if (member.exhausted || !point.fault().empty()) continue;
    if (member.leader != i && progress < kLayoutsFixed) continue;
    const double seconds = std::max(1e-3, absl::ToDoubleSeconds(point.time_per_trial()));
    ranking.emplace_back(member.stake_us * point.expected_gain() / seconds, i);
  }
  std::ranges::sort(ranking, std::greater());
  for (const auto& [gain, i] : ranking) {
    Member& member = members_[i];
    const absl::Duration per_trial =
        std::max(member.point->time_per_trial(), absl::Milliseconds(1));
    const absl::Time finish_by = deadline() - kConfirmingTrials * per_trial;
    const int64_t count = std::min({kBatchSize, TrialsLeft(), (finish_by - now) / per_trial});
    if (count < 1) continue;
    if (std::optional<Batch> batch = member.point->Screen({.count = static_cast<int>(count),
                                                           .weight_layout = members_[i].layout,
                                                           .finishing = progress >= kDescent,
                                                           .hints = hints},
                                                          random_)) {
      return Assignment{member.point, *std::move(batch), finish_by};
    }
    member.exhausted = true;
  }
  return std::nullopt;
}

std::optional<Job::Assignment> Job::NextAt(absl::Time now, double progress) {
  UpdateWorkloads(progress);
  std::optional<Assignment> assignment = NextConfirming(now, progress);
  return assignment ? assignment : NextScreening(now, progress);
}

std::optional<Job::Assignment> Job::Next(absl::Time now) {
  if (!start_) {
    start_ = now - Elapsed(now);
    summary_.set_state(v1::Job::RUNNING);
  }
  std::optional<Assignment> assignment = NextAt(now, Progress(now));
  // Another job may be measuring what this one waits for.
  const bool waiting = batches_under_way_ > 0 || std::ranges::any_of(members_, [](const Member& m) {
                         return m.point->is_confirming();
                       });
  // When a phase runs out of work, the next one starts early.
  for (const double phase : {kLayoutsFixed, kCrossing}) {
    if (assignment || waiting || Progress(now) >= phase) continue;
    least_progress_ = phase;
    assignment = NextAt(now, phase);
  }
  if (assignment) {
    ++batches_under_way_;
    trials_under_way_ += assignment->batch.new_trials;
  } else if (!waiting) {
    Finish(now);
  }
  return assignment;
}

void Job::Release(const Assignment& assignment, const Point::Tally& tally) {
  assignment.point->Release(assignment.batch);
  --batches_under_way_;
  trials_under_way_ -= assignment.batch.new_trials;
  summary_.set_trials(summary_.trials() + tally.new_trials);
  summary_.set_failed_trials(summary_.failed_trials() + tally.failures);
}

void Job::Finish(absl::Time now) {
  int unreached = 0;
  for (const Member& member : members_) {
    if (member.point->Best() != nullptr) continue;
    if (!member.point->fault().empty()) {
      End(v1::Job::FAILED, Cat("cannot measure ", member.label, ": ", member.point->fault()), now);
      return;
    }
    ++unreached;
  }
  std::string message;
  if (unreached > 0) {
    message = Cat(now >= deadline() ? "time" : "trials", " ran out before ", unreached, " of ",
                  members_.size(), " workloads and sizes had a record: tune again to go on");
  } else if (!members_.empty() && std::ranges::all_of(members_, &Member::exhausted)) {
    message = "ended early, with no untried schedule left to find";
  }
  End(v1::Job::DONE, message, now);
}

void Job::End(v1::Job::State state, const std::string& message, absl::Time now) {
  summary_.set_elapsed_ms(absl::ToInt64Milliseconds(Elapsed(now)));
  summary_.set_state(state);
  summary_.set_message(message);
}

}  // namespace whet
