#include "tuner/jobs/job_points.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/backends/backends.h"
#include "compiler/graph/planning/dispatch.h"
#include "compiler/graph/planning/far_sizes.h"
#include "proto/status.h"

namespace whet {
namespace {

std::string TextOf(const Point::KnownSchedule* known) {
  return known == nullptr ? "" : known->schedule.ToString();
}

}  // namespace

const Point::KnownSchedule* JobPoints::Entry::Best() const {
  return is_library() ? point->BestCall(workload->backend) : point->Best();
}

bool JobPoints::Entry::HasFailed() const {
  if (Best() != nullptr) return false;
  const auto failed = [&](const Schedule& call) { return point->HasFailedForGood(call); };
  return !point->fault().empty() || (is_library() && std::ranges::all_of(calls, failed));
}

double JobPoints::Entry::best_us() const {
  return is_library() && Best() != nullptr ? Best()->cost * point->unit_us()
                                           : point->best_us(layout);
}

double JobPoints::Entry::default_us() const {
  if (!is_library()) return point->default_us();
  const std::vector<Record> records = point->Records(workload->backend);
  const auto untuned = std::ranges::find(records, calls.front(), &Record::schedule);
  return untuned != records.end() ? untuned->cost_us : best_us();
}

JobPoints::JobPoints(const ParsedJob& parsed, const Evidence& evidence, PointOpener open)
    : parsed_(parsed),
      open_(std::move(open)),
      entries_(parsed.alternatives.points.size()),
      first_best_(entries_.size()) {
  const Alternatives& alternatives = parsed.alternatives;
  const std::vector<const Record*> best =
      BestRecords(alternatives, parsed.target, evidence.records);
  for (size_t i = 0; i < entries_.size(); ++i) {
    const int workload = alternatives.points[i].workload;
    first_entries_.resize(workload + 1, i);
    entries_[i].workload = &alternatives.workloads[workload];
    if (best[i] != nullptr && best[i]->generator_version == kGeneratorVersion) {
      entries_[i].stored = {best[i]->cost_us, std::max(best[i]->cost_us, best[i]->default_cost_us)};
    }
  }
  first_entries_.push_back(entries_.size());
}

std::span<JobPoints::Entry> JobPoints::EntriesOf(int workload) {
  return std::span(entries_).subspan(first_entries_[workload],
                                     first_entries_[workload + 1] - first_entries_[workload]);
}

std::span<const JobPoints::Entry> JobPoints::WorkloadAt(size_t position) const {
  const int workload = parsed_.alternatives.points[position].workload;
  return std::span(entries_).subspan(first_entries_[workload],
                                     first_entries_[workload + 1] - first_entries_[workload]);
}

absl::Status JobPoints::Open(std::span<const int> workloads) {
  std::vector<int> fresh;
  std::vector<int> positions;
  std::set<int> seen;
  for (const int workload : workloads) {
    if (EntriesOf(workload)[0].point != nullptr || !seen.insert(workload).second) continue;
    fresh.push_back(workload);
    for (size_t i = first_entries_[workload]; i < first_entries_[workload + 1]; ++i) {
      positions.push_back(static_cast<int>(i));
    }
  }
  if (positions.empty()) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(const std::vector<std::shared_ptr<Point>> points,
                        open_(parsed_, positions));
  for (size_t i = 0; i < points.size(); ++i) {
    Entry& entry = entries_[positions[i]];
    entry.point = points[i];
    entry.primary = first_entries_[parsed_.alternatives.points[positions[i]].workload];
    entry.operations = CountOperations(entry.workload->program, entry.point->key().sizes);
    entry.rough_us = RoughUs(entry.workload->program, entry.point->key().sizes);
    if (!entry.workload->IsGenerated()) {
      entry.calls = LibrarySchedules(entry.workload->program, entry.workload->backend);
    }
    first_best_[positions[i]] = TextOf(entry.Best());
    entry.suggested_cost = entry.Best() != nullptr ? entry.Best()->cost : 1;
    heaviest_first_.push_back(positions[i]);
  }
  open_workloads_.insert(open_workloads_.end(), fresh.begin(), fresh.end());
  return absl::OkStatus();
}

absl::Status JobPoints::SetWeights(const std::vector<double>& required,
                                   const std::vector<double>& budget_weights) {
  std::vector<int> needed;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (required[i] > 0 || budget_weights[i] > 0) {
      needed.push_back(parsed_.alternatives.points[i].workload);
    }
  }
  WHET_RETURN_IF_ERROR(Open(needed));
  for (const size_t i : heaviest_first_) {
    entries_[i].required = required[i] > 0;
    entries_[i].weight = budget_weights[i];
  }
  // The order uses no measured time, so that every run of the job has the same primary points. The
  // square root favours a typical size over the largest.
  std::ranges::stable_sort(heaviest_first_, std::greater(), [&](size_t i) {
    return entries_[i].weight * std::sqrt(entries_[i].rough_us);
  });
  std::map<const Workload*, size_t> primaries;
  for (const size_t i : heaviest_first_) {
    entries_[i].primary = primaries.try_emplace(entries_[i].workload, i).first->second;
  }
  return absl::OkStatus();
}

std::vector<PointTimes> JobPoints::Times() const {
  std::vector<PointTimes> times;
  times.reserve(entries_.size());
  const std::vector<double> headrooms = Headrooms();
  for (const Entry& entry : entries_) {
    if (entry.point == nullptr) {
      times.push_back(entry.stored);
    } else if (entry.Best() == nullptr) {
      times.push_back({.failed = entry.HasFailed()});
    } else {
      times.push_back({entry.best_us(), entry.default_us(), entry.point->trials(), /*failed=*/false,
                       headrooms[times.size()]});
    }
  }
  return times;
}

bool JobPoints::AllMeasuredOrFailed() const {
  return std::ranges::all_of(heaviest_first_, [&](size_t i) {
    return entries_[i].Best() != nullptr || entries_[i].HasFailed();
  });
}

bool JobPoints::RequiredLibraryHasFailed() const {
  return std::ranges::any_of(heaviest_first_, [&](size_t i) {
    return entries_[i].required && entries_[i].is_library() && entries_[i].HasFailed();
  });
}

bool JobPoints::IsConfirming() const {
  return std::ranges::any_of(heaviest_first_,
                             [&](size_t i) { return entries_[i].point->is_confirming(); });
}

bool JobPoints::AllExhausted() const {
  const auto searched = [&](size_t i) {
    return entries_[i].weight > 0 && !entries_[i].is_library();
  };
  return std::ranges::any_of(heaviest_first_, searched) &&
         std::ranges::all_of(heaviest_first_,
                             [&](size_t i) { return !searched(i) || entries_[i].exhausted; });
}

bool JobPoints::HasNewRecords() const {
  return std::ranges::any_of(heaviest_first_, [&](size_t i) {
    return entries_[i].weight > 0 && TextOf(entries_[i].Best()) != first_best_[i];
  });
}

JobPoints::Totals JobPoints::Sum(const std::vector<double>& weights) const {
  Totals totals;
  for (const size_t i : heaviest_first_) {
    const Entry& entry = entries_[i];
    if (weights[i] == 0) continue;
    ++totals.points;
    if (entry.Best() != nullptr) {
      ++totals.with_record;
      totals.default_us += weights[i] * entry.default_us();
      totals.best_us += weights[i] * entry.best_us();
    } else if (!entry.point->fault().empty()) {
      totals.fault = Cat("cannot measure ", entry.workload->label, ": ", entry.point->fault());
    }
  }
  return totals;
}

const JobPoints::Entry& JobPoints::HeaviestOf(std::span<const Entry> workload) {
  return *std::ranges::max_element(
      workload, {}, [](const Entry& entry) { return entry.weight * entry.operations; });
}

// As MakePlan chooses without records.
Schedule JobPoints::UntunedAt(const Entry& entry, std::span<const Entry> workload) {
  Point& heaviest = *HeaviestOf(workload).point;
  const Schedule& untuned = heaviest.search().default_schedule();
  const Space& space = entry.point->search().space();
  const bool is_far =
      SizeDistance(heaviest.key().sizes, entry.point->key().sizes) > kTrustedDistance;
  if (!is_far || !space.Check(untuned).ok()) return untuned;
  const Schedule refitted = space.Refit(untuned);
  return entry.point->IsRecorded(refitted) ? refitted : untuned;
}

// The entries of each workload in the cover, or nothing if they cannot be opened.
std::vector<std::span<const JobPoints::Entry>> JobPoints::OpenWorkloadsOf(const Cover& cover) {
  std::set<int> workloads;
  for (const int option : cover) {
    if (const auto& step = parsed_.alternatives.options[option].step) {
      workloads.insert(step->workload);
    }
  }
  std::vector<std::span<const Entry>> entries;
  if (!Open(std::vector(workloads.begin(), workloads.end())).ok()) return entries;
  entries.reserve(workloads.size());
  for (const int workload : workloads) entries.emplace_back(EntriesOf(workload));
  return entries;
}

std::vector<Record> JobPoints::RecordsOf(const Cover& cover) {
  std::vector<Record> records;
  for (const std::span<const Entry> workload : OpenWorkloadsOf(cover)) {
    for (const Entry& entry : workload) {
      std::ranges::move(entry.point->Records(entry.workload->backend), std::back_inserter(records));
    }
  }
  return records;
}

std::vector<Record> JobPoints::DefaultRecordsOf(const Cover& cover) {
  std::vector<Record> records;
  for (const std::span<const Entry> workload : OpenWorkloadsOf(cover)) {
    for (const Entry& entry : workload) {
      const Schedule untuned = UntunedAt(entry, workload);
      for (Record& record : entry.point->Records(entry.workload->backend)) {
        if (entry.is_library() || record.schedule == untuned) records.push_back(std::move(record));
      }
    }
  }
  return records;
}

std::map<int64_t, double> JobPoints::CorrectedUnits(const std::map<int, double>& own,
                                                    double general) const {
  std::map<int64_t, double> units_us;
  // Library calls share a point's scale with generated code, whose correction has precedence.
  for (const bool library : {false, true}) {
    for (const auto& [position, correction] : own) {
      const Entry& entry = entries_[position];
      if (entry.is_library() != library) continue;
      units_us.try_emplace(entry.point->id(), correction * entry.point->unit_us());
    }
  }
  for (const size_t i : heaviest_first_) {
    const Point& point = *entries_[i].point;
    if (point.unit_us() > 0) units_us.try_emplace(point.id(), general * point.unit_us());
  }
  return units_us;
}

void JobPoints::Rescale(const std::map<int64_t, double>& units_us, double general) {
  for (Entry& entry : entries_) {
    entry.stored.best_us *= general;
    entry.stored.untuned_us *= general;
    if (entry.point == nullptr) continue;
    if (const auto unit = units_us.find(entry.point->id()); unit != units_us.end()) {
      entry.point->SetUnit(unit->second);
    }
  }
}

}  // namespace whet
