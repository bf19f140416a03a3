// The part of JobPoints that chooses the next batch.
#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "tuner/jobs/job_points.h"

namespace whet {
namespace {

constexpr int64_t kBatchSize = 8;
constexpr size_t kMostHints = 12;
// What confirming a batch's winners takes, in the time of screening trials.
constexpr int64_t kConfirmingTrials = 4;
// An implementation that is estimated to take this many times as long as the default is not timed.
constexpr double kHopelessImplementation = 2.5;
// A point's first round computes the reference, and takes about as long as this many runs.
constexpr double kRunsInAFirstRound = 200;

// The default schedule of each implementation that has a chance, but no record yet.
std::vector<std::string> OtherImplementations(Point& point) {
  const Space& space = point.search().space();
  const double limit = kHopelessImplementation * space.Estimate(point.search().default_schedule());
  std::vector<std::string> others;
  for (const Schedule& other : space.Defaults()) {
    if (!point.HasRecordOf(other.implementation) && space.Estimate(other) < limit &&
        point.IsDue(other, "")) {
      others.push_back(other.ToString());
    }
  }
  return others;
}

}  // namespace

// Of the layouts that have records, the one that slows the workload least, as the planner counts
// it. A size with no record in a layout counts in its favour until it has one.
std::string JobPoints::ChooseLayout(std::span<const Member> workload) {
  std::set<std::string> layouts;
  for (const Member& member : workload) layouts.merge(member.point->ConfirmedLayouts());
  const auto regret = [&](const std::string& layout) {
    const auto slowdown = [&](const Member& member) {
      const Point::Known* best = member.point->Best(layout);
      return best != nullptr ? best->cost / member.point->Best()->cost : 1;
    };
    double sum = 0;
    for (const Member& member : workload) sum += member.weight * slowdown(member);
    return std::pair(slowdown(HeaviestOf(workload)) > kBarredSlowdown, sum);
  };
  return std::ranges::min(layouts, {}, regret);
}

void JobPoints::UpdateWorkloads(double progress) {
  for (const int position : open_workloads_) {
    const std::span<Member> workload = MembersOf(position);
    const Member& leader = members_[workload[0].leader];
    if (leader.is_library() || leader.weight == 0) continue;
    LayoutFilter layout;
    if (workload.size() > 1 && progress >= kLayoutsFixed && leader.Best() != nullptr) {
      layout = ChooseLayout(workload);
    }
    double total_us = 0;
    double total_weight = 0;
    for (const Member& member : workload) {
      total_us +=
          member.weight * (member.Best() != nullptr ? member.point->best_us() : member.rough_us);
      total_weight += member.weight;
    }
    for (Member& member : workload) {
      if (std::exchange(member.layout, layout) != layout) member.exhausted = false;
      member.stake_us = total_us * member.weight / total_weight;
    }
  }
}

// A point with no record in the layout gets the nearest size's winner to start from.
std::vector<Schedule> JobPoints::VisitorsOf(size_t position, double progress) const {
  const Member& member = members_[position];
  const LayoutFilter& layout = member.layout;
  std::vector<Schedule> visitors;
  if (member.is_library()) return visitors;
  const auto invite = [&](size_t other) {
    if (other >= members_.size() || members_[other].workload != member.workload) return;
    if (const Point::Known* best = members_[other].point->Best(layout)) {
      visitors.push_back(best->schedule);
    }
  };
  if (member.point->Best() == nullptr) {
    // So that one layout has records at all sizes, however soon the job ends.
    if (member.leader != position) {
      visitors.push_back(members_[member.leader].point->search().default_schedule());
    }
  } else if (member.point->Best(layout) == nullptr) {
    for (size_t step = 1; visitors.empty() && step < members_.size(); ++step) {
      if (position >= step) invite(position - step);
      invite(position + step);
    }
  }
  if (progress >= kCrossing && member.weight > 0) {
    if (position > 0) invite(position - 1);
    invite(position + 1);
  }
  return visitors;
}

bool JobPoints::AwaitsOtherImplementations(size_t position) const {
  const Member& member = members_[position];
  return !member.implementations_tried && !member.is_library() && member.weight > 0 &&
         member.leader == position && member.Best() != nullptr && !member.point->is_confirming();
}

// What is timed beside the record although no search proposed it: library calls, imported records,
// and once, the default of each other implementation.
std::vector<Schedule> JobPoints::ComparisonsAt(size_t position, const Occasion& occasion) const {
  const Member& member = members_[position];
  const Point& point = *member.point;
  std::vector<Schedule> due;
  if (point.Best() == nullptr || point.is_confirming()) return due;
  for (const Schedule& rival : point.rivals()) {
    if (rival.IsGenerated() || occasion.libraries.contains(rival.backend)) due.push_back(rival);
  }
  for (const Schedule& call : member.calls) {
    const auto version = occasion.libraries.find(call.backend);
    if (version != occasion.libraries.end() && point.IsDue(call, version->second)) {
      due.push_back(call);
    }
  }
  return due;
}

std::optional<JobPoints::Work> JobPoints::NextConfirming(const Occasion& occasion, Random& random) {
  // Points without a record come first, then those without one in their workload's layout.
  const auto urgency = [&](const Member& member) {
    if (member.Best() == nullptr) return member.required ? 0 : 2;
    return member.point->Best(member.layout) == nullptr ? 1 : 3;
  };
  // A first round that would outlast the job waits for those that would not, and for shorter ones.
  const auto overrun = [&](const Member& member) {
    const absl::Duration round =
        absl::Microseconds(member.Best() == nullptr ? kRunsInAFirstRound * member.rough_us : 0);
    return round > occasion.deadline - occasion.now ? round : absl::ZeroDuration();
  };
  std::vector<std::tuple<int, absl::Duration, size_t>> order;
  order.reserve(heaviest_first_.size());
  for (const size_t i : heaviest_first_) {
    order.emplace_back(urgency(members_[i]), overrun(members_[i]), order.size());
  }
  std::ranges::sort(order);
  bool has_found_default = false;
  for (const auto& [level, too_long, rank] : order) {
    const size_t i = heaviest_first_[rank];
    Member& member = members_[i];
    Point& point = *member.point;
    if (occasion.trials_left == 0 && point.trials() == 0) continue;
    if (level >= 2 && occasion.deadline - occasion.now < point.time_per_trial()) continue;
    std::optional<Batch> batch;
    if (!member.is_library() || point.Best() == nullptr) {
      batch = point.Confirm(member.layout, VisitorsOf(i, occasion.progress),
                            occasion.trials_left > 0, random);
    }
    // One search for a default in a call, or a job on a tuned model would begin with them all.
    if (!batch && occasion.trials_left > 0 && AwaitsOtherImplementations(i) &&
        (point.search().has_found_default() || !std::exchange(has_found_default, true))) {
      member.implementations_tried = true;
      point.AddRivals(OtherImplementations(point));
    }
    if (!batch) batch = point.Compare(ComparisonsAt(i, occasion));
    if (batch) return Work{member.point, *std::move(batch), occasion.deadline};
  }
  return std::nullopt;
}

std::optional<JobPoints::Work> JobPoints::NextScreening(const Occasion& occasion, Random& random) {
  if (occasion.trials_left == 0) return std::nullopt;
  std::vector<std::pair<double, size_t>> ranking;
  std::vector<Schedule> hints;
  for (const size_t i : heaviest_first_) {
    const Member& member = members_[i];
    const Point& point = *member.point;
    if (member.is_library() || member.weight == 0 || point.Best() == nullptr) continue;
    if (hints.size() < kMostHints) hints.push_back(point.Best()->schedule);
    if (member.exhausted || !point.fault().empty()) continue;
    if (member.leader != i && occasion.progress < kLayoutsFixed) continue;
    const double seconds = std::max(1e-3, absl::ToDoubleSeconds(point.time_per_trial()));
    ranking.emplace_back(member.stake_us * point.expected_gain() / seconds, i);
  }
  std::ranges::sort(ranking, std::greater());
  for (const auto& [gain, i] : ranking) {
    Member& member = members_[i];
    const absl::Duration per_trial =
        std::max(member.point->time_per_trial(), absl::Milliseconds(1));
    const absl::Time finish_by = occasion.deadline - kConfirmingTrials * per_trial;
    const int64_t count =
        std::min({kBatchSize, occasion.trials_left, (finish_by - occasion.now) / per_trial});
    if (count < 1) continue;
    if (std::optional<Batch> batch =
            member.point->Screen({.count = static_cast<int>(count),
                                  .weight_layout = member.layout,
                                  .finishing = occasion.progress >= kDescent,
                                  .hints = hints},
                                 random)) {
      return Work{member.point, *std::move(batch), finish_by};
    }
    member.exhausted = true;
  }
  return std::nullopt;
}

std::optional<JobPoints::Work> JobPoints::Next(const Occasion& occasion, Random& random) {
  UpdateWorkloads(occasion.progress);
  std::optional<Work> work = NextConfirming(occasion, random);
  return work ? work : NextScreening(occasion, random);
}

}  // namespace whet
