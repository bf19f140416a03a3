// The part of JobPoints that times records again.
//
// A shared machine changes from one minute to the next, and not for all kernels alike. One that
// does fewer multiplies but more additions may win on a quiet core and only tie on a shared one.
// And of many candidates, the winner is the likeliest to have had a lucky moment.
#include <algorithm>
#include <array>
#include <utility>

#include "tuner/jobs/job_points.h"

namespace whet {
namespace {

// The shares of the budget after which contenders are timed again.
constexpr std::array kRematchesAt = {0.45, 0.8};
// A point with less of the model's time than this has no such rematch.
constexpr double kLeastRematchShare = 0.01;

absl::Duration RematchTime(const Point& point) {
  constexpr double kRuns = 15;
  return absl::Milliseconds(40) + absl::Microseconds(kRuns * point.best_us());
}

}  // namespace

std::optional<JobPoints::Work> JobPoints::NextRematch(const Request& request) {
  const auto due = static_cast<int>(
      std::ranges::count_if(kRematchesAt, [&](double at) { return request.progress >= at; }));
  double total_us = 0;
  for (const size_t i : heaviest_first_) {
    if (entries_[i].weight > 0) total_us += entries_[i].weighted_us;
  }
  for (const size_t i : heaviest_first_) {
    Entry& entry = entries_[i];
    Point& point = *entry.point;
    if (point.is_confirming() || std::exchange(entry.rematches, due) >= due) continue;
    if (entry.is_library() || entry.weight == 0 || entry.Best() == nullptr ||
        entry.weighted_us < kLeastRematchShare * total_us ||
        request.deadline - request.now < RematchTime(point)) {
      continue;
    }
    if (std::optional<Batch> batch = point.Compare(point.Contenders(entry.layout), entry.layout)) {
      return Work{entry.point, *std::move(batch), request.deadline};
    }
  }
  return std::nullopt;
}

bool JobPoints::AwaitsClosing(size_t position, bool has_finals) const {
  const Entry& entry = entries_[position];
  if (entry.closed || entry.is_library() || entry.weight == 0 || entry.Best() == nullptr ||
      (has_finals && WorkloadAt(position).size() == 1)) {
    return false;
  }
  const Point::KnownSchedule* best = entry.point->Best(entry.layout);
  return best != nullptr && best->schedule.ToString() != first_best_[position] &&
         best->schedule != HeaviestOf(WorkloadAt(position)).point->search().default_schedule();
}

absl::Duration JobPoints::ClosingTime(bool has_finals) const {
  absl::Duration time;
  for (const size_t i : heaviest_first_) {
    if (AwaitsClosing(i, has_finals)) time += RematchTime(*entries_[i].point);
  }
  return time;
}

std::optional<JobPoints::Work> JobPoints::NextClosing(const Request& request, bool has_finals) {
  for (const size_t i : heaviest_first_) {
    Entry& entry = entries_[i];
    Point& point = *entry.point;
    if (point.is_confirming() || !AwaitsClosing(i, has_finals)) continue;
    entry.closed = true;
    const Schedule untuned = UntunedAt(entry, WorkloadAt(i));
    if (request.deadline - request.now < RematchTime(point) / 2 || !point.IsRecorded(untuned) ||
        point.Best(entry.layout)->schedule == untuned) {
      continue;
    }
    if (std::optional<Batch> batch = point.Compare({untuned}, entry.layout)) {
      batch->untuned = untuned;
      return Work{entry.point, *std::move(batch), request.deadline};
    }
  }
  return std::nullopt;
}

}  // namespace whet
