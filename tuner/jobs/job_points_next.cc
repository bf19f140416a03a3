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
// Confirming a batch's challengers takes about as long as this many screening trials.
constexpr int64_t kConfirmingTrials = 4;
// An implementation that is estimated to take this many times as long as the default is not timed.
constexpr double kHopelessImplementation = 2.5;
// A point's first round computes the reference, and takes about as long as this many runs.
constexpr double kRunsInAFirstRound = 200;

// The default schedule of each implementation that has no record yet and is not hopeless.
std::vector<std::string> OtherImplementations(Point& point) {
  const Space& space = point.search().space();
  const double limit = kHopelessImplementation * space.Estimate(point.search().default_schedule());
  std::vector<std::string> others;
  for (const Schedule& other : space.Defaults()) {
    if (!point.HasRecordOf(other.implementation) && space.Estimate(other) < limit &&
        point.NeedsConfirming(other, "")) {
      others.push_back(other.ToString());
    }
  }
  return others;
}

}  // namespace

// Of the layouts that have records, the one that slows the workload least, as the planner counts
// it. A size with no record in a layout is assumed to lose nothing by it.
std::string JobPoints::ChooseLayout(std::span<const Entry> workload) const {
  std::set<std::string> layouts;
  for (const Entry& entry : workload) layouts.merge(entry.point->ConfirmedLayouts());
  const bool was_run = !parsed_.alternatives.mix.empty();
  const auto regret = [&](const std::string& layout) {
    const auto slowdown = [&](const Entry& entry) {
      const Point::KnownSchedule* best = entry.point->Best(layout);
      return best != nullptr ? best->cost / entry.point->Best()->cost : 1;
    };
    double sum = 0;
    for (const Entry& entry : workload) {
      sum += entry.weight * slowdown(entry) * (was_run ? entry.point->best_us() : 1);
    }
    return std::pair(slowdown(HeaviestOf(workload)) > kBarredSlowdown, sum);
  };
  return std::ranges::min(layouts, {}, regret);
}

void JobPoints::UpdateWorkloads(double progress) {
  for (const int position : open_workloads_) {
    const std::span<Entry> workload = EntriesOf(position);
    const Entry& primary = entries_[workload[0].primary];
    if (primary.is_library() || primary.weight == 0) continue;
    LayoutFilter layout;
    if (workload.size() > 1 && progress >= kLayoutsFixed && primary.Best() != nullptr) {
      layout = ChooseLayout(workload);
    }
    const auto own_us = [](const Entry& entry) {
      return entry.weight * (entry.Best() != nullptr ? entry.point->best_us() : entry.rough_us);
    };
    double total_us = 0;
    double total_weight = 0;
    for (const Entry& entry : workload) {
      total_us += own_us(entry);
      total_weight += entry.weight;
    }
    for (Entry& entry : workload) {
      if (std::exchange(entry.layout, layout) != layout) entry.exhausted = false;
      entry.weighted_us =
          parsed_.alternatives.mix.empty() ? total_us * entry.weight / total_weight : own_us(entry);
    }
  }
}

// The schedules of the workload's other sizes that are to be timed at this one. A point with no
// record in the chosen layout starts from the best schedule of the nearest size that has one.
std::vector<Schedule> JobPoints::SchedulesToBorrow(size_t position, double progress) const {
  const Entry& entry = entries_[position];
  const LayoutFilter& layout = entry.layout;
  std::vector<Schedule> borrowed;
  if (entry.is_library()) return borrowed;
  const auto borrow = [&](size_t other) {
    if (other >= entries_.size() || entries_[other].workload != entry.workload) return;
    if (const Point::KnownSchedule* best = entries_[other].point->Best(layout)) {
      borrowed.push_back(best->schedule);
    }
  };
  if (entry.point->Best() == nullptr) {
    // The primary's default gives one layout records at all sizes, however soon the job ends.
    if (entry.primary != position) {
      borrowed.push_back(entries_[entry.primary].point->search().default_schedule());
    }
  } else if (entry.point->Best(layout) == nullptr) {
    for (size_t step = 1; borrowed.empty() && step < entries_.size(); ++step) {
      if (position >= step) borrow(position - step);
      borrow(position + step);
    }
  }
  if (progress >= kCrossTimingStarts && entry.weight > 0) {
    if (position > 0) borrow(position - 1);
    borrow(position + 1);
  }
  return borrowed;
}

bool JobPoints::AwaitsOtherImplementations(size_t position) const {
  const Entry& entry = entries_[position];
  return !entry.implementations_tried && !entry.is_library() && entry.weight > 0 &&
         entry.primary == position && entry.Best() != nullptr && !entry.point->is_confirming();
}

// The schedules to time beside the record although no search proposed them: library calls, imported
// records, and once, the default of each other implementation.
std::vector<Schedule> JobPoints::ComparisonsAt(size_t position, const Request& request) const {
  const Entry& entry = entries_[position];
  const Point& point = *entry.point;
  std::vector<Schedule> due;
  if (point.Best() == nullptr || point.is_confirming()) return due;
  for (const Schedule& rival : point.rivals()) {
    if (rival.IsGenerated() || request.libraries.contains(rival.backend)) due.push_back(rival);
  }
  for (const Schedule& call : entry.calls) {
    const auto version = request.libraries.find(call.backend);
    if (version != request.libraries.end() && point.NeedsConfirming(call, version->second)) {
      due.push_back(call);
    }
  }
  return due;
}

std::optional<JobPoints::Work> JobPoints::NextConfirming(const Request& request, Random& random) {
  // Points without a record come first, then those without one in their workload's layout.
  const auto urgency = [&](const Entry& entry) {
    if (entry.Best() == nullptr) return entry.required ? 0 : 2;
    return entry.point->Best(entry.layout) == nullptr ? 1 : 3;
  };
  // First rounds that would overrun the deadline go last, and the shortest of them first.
  const auto overrun = [&](const Entry& entry) {
    const absl::Duration round =
        absl::Microseconds(entry.Best() == nullptr ? kRunsInAFirstRound * entry.rough_us : 0);
    return round > request.deadline - request.now ? round : absl::ZeroDuration();
  };
  std::vector<std::tuple<int, absl::Duration, size_t>> order;
  order.reserve(heaviest_first_.size());
  for (const size_t i : heaviest_first_) {
    order.emplace_back(urgency(entries_[i]), overrun(entries_[i]), order.size());
  }
  std::ranges::sort(order);
  bool has_found_default = false;
  for (const auto& [level, too_long, rank] : order) {
    const size_t i = heaviest_first_[rank];
    Entry& entry = entries_[i];
    Point& point = *entry.point;
    if (request.trials_left == 0 && point.trials() == 0) continue;
    if (level >= 2 && request.deadline - request.now < point.time_per_trial()) continue;
    std::optional<Batch> batch;
    if (!entry.is_library() || point.Best() == nullptr) {
      batch = point.Confirm(entry.layout, SchedulesToBorrow(i, request.progress),
                            request.trials_left > 0, random);
    }
    // Finding a default schedule is slow, so each call finds at most one for this purpose.
    // Otherwise a job on a tuned model would find them all before its first lease.
    if (!batch && request.trials_left > 0 && AwaitsOtherImplementations(i) &&
        (point.search().has_found_default() || !std::exchange(has_found_default, true))) {
      entry.implementations_tried = true;
      point.AddRivals(OtherImplementations(point));
    }
    if (!batch) batch = point.Compare(ComparisonsAt(i, request));
    if (batch) return Work{entry.point, *std::move(batch), request.deadline};
  }
  return std::nullopt;
}

std::optional<JobPoints::Work> JobPoints::NextScreening(const Request& request, Random& random) {
  if (request.trials_left == 0) return std::nullopt;
  std::vector<std::pair<double, size_t>> ranking;
  std::vector<Schedule> hints;
  for (const size_t i : heaviest_first_) {
    const Entry& entry = entries_[i];
    const Point& point = *entry.point;
    if (entry.is_library() || entry.weight == 0 || point.Best() == nullptr) continue;
    if (hints.size() < kMostHints) hints.push_back(point.Best()->schedule);
    if (entry.exhausted || !point.fault().empty()) continue;
    if (entry.primary != i && request.progress < kLayoutsFixed) continue;
    const double seconds = std::max(1e-3, absl::ToDoubleSeconds(point.time_per_trial()));
    ranking.emplace_back(entry.weighted_us * point.expected_gain() / seconds, i);
  }
  std::ranges::sort(ranking, std::greater());
  for (const auto& [gain, i] : ranking) {
    Entry& entry = entries_[i];
    const absl::Duration per_trial = std::max(entry.point->time_per_trial(), absl::Milliseconds(1));
    const absl::Time finish_by = request.deadline - kConfirmingTrials * per_trial;
    const int64_t count =
        std::min({kBatchSize, request.trials_left, (finish_by - request.now) / per_trial});
    if (count < 1) continue;
    if (std::optional<Batch> batch =
            entry.point->Screen({.count = static_cast<int>(count),
                                 .weight_layout = entry.layout,
                                 .finishing = request.progress >= kDescentStarts,
                                 .hints = hints},
                                random)) {
      return Work{entry.point, *std::move(batch), finish_by};
    }
    entry.exhausted = true;
  }
  return std::nullopt;
}

std::optional<JobPoints::Work> JobPoints::Next(const Request& request, Random& random) {
  UpdateWorkloads(request.progress);
  std::optional<Work> work = NextConfirming(request, random);
  return work ? work : NextScreening(request, random);
}

}  // namespace whet
