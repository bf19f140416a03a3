#include "tuner/job_points.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/backends/backends.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kBatchSize = 8;
constexpr size_t kMostHints = 12;
// What confirming a batch's winners takes, in the time of screening trials.
constexpr int64_t kConfirmingTrials = 4;
// An implementation that is estimated to take this many times as long as the default is not timed.
constexpr double kHopelessImplementation = 2.5;

std::string TextOf(const Point::Known* known) {
  return known == nullptr ? "" : known->schedule.ToString();
}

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

JobPoints::JobPoints(const JobOutline& outline, const Evidence& evidence, PointOpener open)
    : outline_(outline),
      open_(std::move(open)),
      members_(outline.alternatives.points.size()),
      shares_(members_.size()),
      first_best_(members_.size()) {
  const Alternatives& alternatives = outline.alternatives;
  const std::vector<const Record*> best =
      BestRecords(alternatives, outline.target, evidence.records);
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
                        open_(outline_, positions));
  for (size_t i = 0; i < points.size(); ++i) {
    Member& member = members_[positions[i]];
    member.point = points[i];
    member.leader = first_members_[outline_.alternatives.points[positions[i]].workload];
    if (member.workload->backend != "llvm") {
      member.calls = LibrarySchedules(member.workload->program, member.workload->backend);
    }
    // By the estimate, so that every run of the job has the same leaders. The root lets a typical
    // size lead rather than the largest.
    const Search& search = member.point->search();
    shares_[positions[i]] = std::sqrt(search.space().Estimate(search.default_schedule()));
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
    if (required[i] > 0 || stakes[i] > 0)
      needed.push_back(outline_.alternatives.points[i].workload);
  }
  WHET_RETURN_IF_ERROR(Open(needed));
  for (const size_t i : heaviest_first_) {
    members_[i].required = required[i] > 0;
    members_[i].weight = stakes[i];
  }
  std::ranges::stable_sort(heaviest_first_, std::greater(),
                           [&](size_t i) { return members_[i].weight * shares_[i]; });
  std::map<const Workload*, size_t> leaders;
  for (const size_t i : heaviest_first_) {
    members_[i].leader = leaders.try_emplace(members_[i].workload, i).first->second;
  }
  return absl::OkStatus();
}

// Of the layouts that have records, the one that slows the workload least, as the planner counts
// it. A size with no record in a layout counts in its favour until it has one.
std::string JobPoints::ChooseLayout(std::span<const Member> workload) {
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
      total_us += member.weight * member.point->best_us();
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

// What is timed beside the record although no search proposed it: library calls, imported records,
// and once, the default of each other implementation.
std::vector<Schedule> JobPoints::ComparisonsAt(size_t position, const Occasion& occasion) {
  Member& member = members_[position];
  const Point& point = *member.point;
  std::vector<Schedule> due;
  if (point.Best() == nullptr || point.is_confirming()) return due;
  if (!member.is_library() && member.weight > 0 && member.leader == position &&
      occasion.trials_left > 0 && !std::exchange(member.implementations_tried, true)) {
    member.point->AddRivals(OtherImplementations(*member.point));
  }
  for (const Schedule& rival : point.rivals()) {
    if (rival.backend == "llvm" || occasion.libraries.contains(rival.backend)) due.push_back(rival);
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
  std::vector<std::pair<int, size_t>> order;
  order.reserve(heaviest_first_.size());
  for (const size_t i : heaviest_first_) order.emplace_back(urgency(members_[i]), order.size());
  std::ranges::sort(order);
  for (const auto& [level, rank] : order) {
    const size_t i = heaviest_first_[rank];
    const Member& member = members_[i];
    Point& point = *member.point;
    if (level >= 2 && occasion.deadline - occasion.now < point.time_per_trial()) continue;
    std::optional<Batch> batch;
    if (!member.is_library() || point.Best() == nullptr) {
      batch = point.Confirm(member.layout, VisitorsOf(i, occasion.progress),
                            occasion.trials_left > 0, random);
    }

    if (!batch) {
      batch = point.Compare(ComparisonsAt(i, occasion));
    }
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

std::vector<PointTimes> JobPoints::Times() const {
  std::vector<PointTimes> times;
  times.reserve(members_.size());
  for (const Member& member : members_) {
    if (member.point == nullptr) {
      times.push_back(member.stored);
    } else if (member.Best() == nullptr) {
      times.push_back({.failed = member.HasFailed()});
    } else {
      times.push_back({member.best_us(), member.point->default_us(), member.point->trials()});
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
      totals.default_us += weights[i] * member.point->default_us();
      totals.best_us += weights[i] * member.best_us();
    } else if (!member.point->fault().empty()) {
      totals.fault = Cat("cannot measure ", member.workload->label, ": ", member.point->fault());
    }
  }
  return totals;
}

std::vector<Record> JobPoints::RecordsOf(const Cover& cover) {
  std::set<int> workloads;
  for (const int option : cover) {
    if (const auto& step = outline_.alternatives.options[option].step)
      workloads.insert(step->workload);
  }
  std::vector<Record> records;
  if (!Open(std::vector(workloads.begin(), workloads.end())).ok()) return records;
  for (const int workload : workloads) {
    for (const Member& member : MembersOf(workload)) {
      std::ranges::move(member.point->Records(member.workload->backend),
                        std::back_inserter(records));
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
