#include "tuner/jobs/job_points.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/backends/backends.h"
#include "proto/status.h"

namespace whet {
namespace {

std::string TextOf(const Point::Known* known) {
  return known == nullptr ? "" : known->schedule.ToString();
}

}  // namespace

const Point::Known* JobPoints::Member::Best() const {
  return is_library() ? point->BestCall(workload->backend) : point->Best();
}

bool JobPoints::Member::HasFailed() const {
  if (Best() != nullptr) return false;
  const auto given_up = [&](const Schedule& call) { return point->HasGivenUp(call); };
  return !point->fault().empty() || (is_library() && std::ranges::all_of(calls, given_up));
}

double JobPoints::Member::best_us() const {
  return is_library() && Best() != nullptr ? Best()->cost * point->unit_us()
                                           : point->best_us(layout);
}

double JobPoints::Member::default_us() const {
  if (!is_library()) return point->default_us();
  const std::vector<Record> records = point->Records(workload->backend);
  const auto untuned = std::ranges::find(records, calls.front(), &Record::schedule);
  return untuned != records.end() ? untuned->cost_us : best_us();
}

JobPoints::JobPoints(const ParsedJob& parsed, const Evidence& evidence, PointOpener open)
    : parsed_(parsed),
      open_(std::move(open)),
      members_(parsed.alternatives.points.size()),
      first_best_(members_.size()) {
  const Alternatives& alternatives = parsed.alternatives;
  const std::vector<const Record*> best =
      BestRecords(alternatives, parsed.target, evidence.records);
  for (size_t i = 0; i < members_.size(); ++i) {
    const int workload = alternatives.points[i].workload;
    first_members_.resize(workload + 1, i);
    members_[i].workload = &alternatives.workloads[workload];
    if (best[i] != nullptr && best[i]->generator_version == kGeneratorVersion) {
      members_[i].stored = {best[i]->cost_us, std::max(best[i]->cost_us, best[i]->default_cost_us)};
    }
  }
  first_members_.push_back(members_.size());
}

std::span<JobPoints::Member> JobPoints::MembersOf(int workload) {
  return std::span(members_).subspan(first_members_[workload],
                                     first_members_[workload + 1] - first_members_[workload]);
}

absl::Status JobPoints::Open(std::span<const int> workloads) {
  std::vector<int> fresh;
  std::vector<int> positions;
  std::set<int> seen;
  for (const int workload : workloads) {
    if (MembersOf(workload)[0].point != nullptr || !seen.insert(workload).second) continue;
    fresh.push_back(workload);
    for (size_t i = first_members_[workload]; i < first_members_[workload + 1]; ++i) {
      positions.push_back(static_cast<int>(i));
    }
  }
  if (positions.empty()) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(const std::vector<std::shared_ptr<Point>> points,
                        open_(parsed_, positions));
  for (size_t i = 0; i < points.size(); ++i) {
    Member& member = members_[positions[i]];
    member.point = points[i];
    member.leader = first_members_[parsed_.alternatives.points[positions[i]].workload];
    member.operations = CountOperations(member.workload->program, member.point->key().sizes);
    member.rough_us = RoughUs(member.workload->program, member.point->key().sizes);
    if (!member.workload->IsGenerated()) {
      member.calls = LibrarySchedules(member.workload->program, member.workload->backend);
    }
    first_best_[positions[i]] = TextOf(member.Best());
    heaviest_first_.push_back(positions[i]);
  }
  open_workloads_.insert(open_workloads_.end(), fresh.begin(), fresh.end());
  return absl::OkStatus();
}

absl::Status JobPoints::Weigh(const std::vector<double>& required,
                              const std::vector<double>& stakes) {
  std::vector<int> needed;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (required[i] > 0 || stakes[i] > 0) {
      needed.push_back(parsed_.alternatives.points[i].workload);
    }
  }
  WHET_RETURN_IF_ERROR(Open(needed));
  for (const size_t i : heaviest_first_) {
    members_[i].required = required[i] > 0;
    members_[i].weight = stakes[i];
  }
  // By no measured time, so that every run of the job has the same leaders. The root lets a typical
  // size lead rather than the largest.
  std::ranges::stable_sort(heaviest_first_, std::greater(), [&](size_t i) {
    return members_[i].weight * std::sqrt(members_[i].rough_us);
  });
  std::map<const Workload*, size_t> leaders;
  for (const size_t i : heaviest_first_) {
    members_[i].leader = leaders.try_emplace(members_[i].workload, i).first->second;
  }
  return absl::OkStatus();
}

std::vector<PointTimes> JobPoints::Times() const {
  std::vector<PointTimes> times;
  times.reserve(members_.size());
  for (const Member& member : members_) {
    if (member.point == nullptr) {
      times.push_back(member.stored);
    } else if (member.Best() == nullptr) {
      times.push_back({.failed = member.HasFailed()});
    } else {
      times.push_back({member.best_us(), member.default_us(), member.point->trials()});
    }
  }
  return times;
}

bool JobPoints::AllSettled() const {
  return std::ranges::all_of(heaviest_first_, [&](size_t i) {
    return members_[i].Best() != nullptr || members_[i].HasFailed();
  });
}

bool JobPoints::HasRefutedRequirement() const {
  return std::ranges::any_of(heaviest_first_, [&](size_t i) {
    return members_[i].required && members_[i].is_library() && members_[i].HasFailed();
  });
}

bool JobPoints::IsConfirming() const {
  return std::ranges::any_of(heaviest_first_,
                             [&](size_t i) { return members_[i].point->is_confirming(); });
}

bool JobPoints::AllExhausted() const {
  const auto searched = [&](size_t i) {
    return members_[i].weight > 0 && !members_[i].is_library();
  };
  return std::ranges::any_of(heaviest_first_, searched) &&
         std::ranges::all_of(heaviest_first_,
                             [&](size_t i) { return !searched(i) || members_[i].exhausted; });
}

bool JobPoints::HasNewRecords() const {
  return std::ranges::any_of(heaviest_first_, [&](size_t i) {
    return members_[i].weight > 0 && TextOf(members_[i].Best()) != first_best_[i];
  });
}

JobPoints::Totals JobPoints::Sum(const std::vector<double>& weights) const {
  Totals totals;
  for (const size_t i : heaviest_first_) {
    const Member& member = members_[i];
    if (weights[i] == 0) continue;
    ++totals.points;
    if (member.Best() != nullptr) {
      ++totals.with_record;
      totals.default_us += weights[i] * member.default_us();
      totals.best_us += weights[i] * member.best_us();
    } else if (!member.point->fault().empty()) {
      totals.fault = Cat("cannot measure ", member.workload->label, ": ", member.point->fault());
    }
  }
  return totals;
}

const JobPoints::Member& JobPoints::HeaviestOf(std::span<const Member> workload) {
  return *std::ranges::max_element(
      workload, {}, [](const Member& member) { return member.weight * member.operations; });
}

// The members of each, or nothing if they cannot be opened.
std::vector<std::span<const JobPoints::Member>> JobPoints::OpenWorkloadsOf(const Cover& cover) {
  std::set<int> workloads;
  for (const int option : cover) {
    if (const auto& step = parsed_.alternatives.options[option].step) {
      workloads.insert(step->workload);
    }
  }
  std::vector<std::span<const Member>> members;
  if (!Open(std::vector(workloads.begin(), workloads.end())).ok()) return members;
  members.reserve(workloads.size());
  for (const int workload : workloads) members.emplace_back(MembersOf(workload));
  return members;
}

std::vector<Record> JobPoints::RecordsOf(const Cover& cover) {
  std::vector<Record> records;
  for (const std::span<const Member> workload : OpenWorkloadsOf(cover)) {
    for (const Member& member : workload) {
      std::ranges::move(member.point->Records(member.workload->backend),
                        std::back_inserter(records));
    }
  }
  return records;
}

std::vector<Record> JobPoints::DefaultRecordsOf(const Cover& cover) {
  std::vector<Record> records;
  for (const std::span<const Member> workload : OpenWorkloadsOf(cover)) {
    const Schedule& untuned = HeaviestOf(workload).point->search().default_schedule();
    for (const Member& member : workload) {
      for (Record& record : member.point->Records(member.workload->backend)) {
        if (member.is_library() || record.schedule == untuned) records.push_back(std::move(record));
      }
    }
  }
  return records;
}

std::map<int64_t, double> JobPoints::CorrectedUnits(const std::map<int, double>& own,
                                                    double general) const {
  std::map<int64_t, double> units_us;
  // A library's time at a point is a multiple of generated code's, which has the first say.
  for (const bool library : {false, true}) {
    for (const auto& [position, correction] : own) {
      const Member& member = members_[position];
      if (member.is_library() != library) continue;
      units_us.try_emplace(member.point->id(), correction * member.point->unit_us());
    }
  }
  for (const size_t i : heaviest_first_) {
    const Point& point = *members_[i].point;
    if (point.unit_us() > 0) units_us.try_emplace(point.id(), general * point.unit_us());
  }
  return units_us;
}

void JobPoints::Rescale(const std::map<int64_t, double>& units_us, double general) {
  for (Member& member : members_) {
    member.stored.best_us *= general;
    member.stored.untuned_us *= general;
    if (member.point == nullptr) continue;
    if (const auto unit = units_us.find(member.point->id()); unit != units_us.end()) {
      member.point->SetUnit(unit->second);
    }
  }
}

}  // namespace whet
