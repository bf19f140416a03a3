#include "compiler/graph/planning/plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/dispatch.h"
#include "compiler/graph/planning/far_sizes.h"
#include "compiler/graph/planning/near_match.h"
#include "compiler/graph/planning/untuned.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/space/space.h"
#include "proto/status.h"

namespace whet {
namespace {

// By the estimate, a borrowed schedule may be slower than the default by as much as it was measured
// to be faster, up to this factor.
constexpr double kBorrowedSlack = 1.3;
constexpr size_t kMaxBorrowAttempts = 4;

using Records = std::vector<const Record*>;

Schedule BorrowedOrDefault(const Space& space, const Record& record, const Schedule& adapted) {
  const double gain = record.default_cost_us / record.cost_us;
  const double slack = gain > 0 ? std::min(gain, kBorrowedSlack) : kBorrowedSlack;
  const double limit = slack * space.Estimate(space.Default());
  if (space.Estimate(adapted) <= limit) return adapted;
  const Schedule refitted = space.Refit(adapted);
  return space.Estimate(refitted) <= limit ? refitted : space.Default();
}

class WorkloadPlanner {
 public:
  // `related` has the records of the workload's key or family, cheapest first. With `was_run`, the
  // points' weights are observed shares of the runs, so a slowdown counts by the time that it
  // costs.
  WorkloadPlanner(const Workload& workload, std::vector<TuningPoint> points, SymbolRanges reach,
                  const Target& target, Records related, NearMatches& near, bool was_run)
      : workload_(workload),
        points_(std::move(points)),
        reach_(std::move(reach)),
        target_(target),
        related_(std::move(related)),
        near_(near),
        was_run_(was_run) {
    const std::string target_text = target.ToString();
    for (const Record* record : related_) {
      if (record->key != workload.key || record->target != target_text || !Reaches(record->sizes)) {
        continue;
      }
      const Space& space = SpaceAt(record->sizes);
      if (!space.Check(record->schedule).ok()) continue;
      layouts_[space.WeightLayout(record->schedule)][record->sizes].push_back(record);
      cheapest_.emplace(record->sizes, record->cost_us);
    }
  }

  // `start` may be null.
  DraftPlan Make(const Schedule* start) {
    if (!HasUsefulRecords()) {
      const Schedule borrowed = Borrow();
      landmarks_.push_back(
          {Heaviest().sizes, draft_.VariantOf(start != nullptr ? *start : borrowed)});
    } else {
      UseRecords();
    }
    const Landmark& first = landmarks_.front();
    plan_.weight_layout = SpaceAt(first.sizes).WeightLayout(plan_.variants[first.variant].schedule);
    FillUnmeasuredPoints();
    for (const TuningPoint& point : points_) {
      plan_.points.push_back({point});
      if (winners_.contains(point.sizes)) plan_.points.back().record = *winners_.at(point.sizes);
    }
    ExplainMiss();
    return std::move(draft_);
  }

 private:
  using RecordsBySize = std::map<Sizes, Records>;

  bool Reaches(const Sizes& sizes) const {
    return std::ranges::equal(sizes, reach_, [](const auto& size, const auto& range) {
      return size.first == range.first && size.second >= range.second.lowest &&
             size.second <= range.second.highest;
    });
  }

  const Space& SpaceAt(const Sizes& sizes) {
    return spaces_.try_emplace(sizes, workload_.program, sizes, target_, workload_.without)
        .first->second;
  }

  const TuningPoint& Heaviest() const {
    return *std::ranges::max_element(points_, {}, [&](const TuningPoint& point) {
      return point.weight * CountOperations(workload_.program, point.sizes);
    });
  }

  // Of the layout that a plan without records has. Null if there are none.
  const RecordsBySize* UntunedRecords() {
    const Space& space = SpaceAt(Heaviest().sizes);
    const auto found = layouts_.find(space.WeightLayout(space.Default()));
    return found == layouts_.end() ? nullptr : &found->second;
  }

  // Another size's default must not decide the layout of the heaviest.
  bool HasUsefulRecords() {
    if (layouts_.empty()) return false;
    const auto is_measured = [&](const TuningPoint& p) { return cheapest_.contains(p.sizes); };
    if (is_measured(Heaviest())) return true;
    if (std::ranges::any_of(points_, is_measured) && UntunedRecords() != nullptr) return true;
    return std::ranges::any_of(layouts_, [](const auto& layout) {
      return std::ranges::any_of(layout.second,
                                 [](const auto& size) { return MayBeatDefault(*size.second[0]); });
    });
  }

  // A layout that was not timed at some point may lose there.
  bool LosesToUntuned(const RecordsBySize& records) {
    if (points_.size() == 1 || layouts_.size() == 1) return false;
    const RecordsBySize* untuned = UntunedRecords();
    if (untuned == nullptr || untuned == &records) return false;
    return std::ranges::any_of(points_, [&](const TuningPoint& point) {
      const auto own = records.find(point.sizes);
      const auto other = untuned->find(point.sizes);
      return own == records.end() ||
             (other != untuned->end() &&
              own->second[0]->cost_us > kMostLossToUntuned * other->second[0]->cost_us);
    });
  }

  // Ranks a weight layout by the weight of the points without a record, whether kMostLossToUntuned
  // or kBarredSlowdown rules it out, and its slowdown against the best of any layout.
  std::tuple<double, bool, bool, double> Regret(const RecordsBySize& records) {
    const TuningPoint& heaviest = Heaviest();
    double unmeasured = 0;
    bool barred = false;
    double slowdown = 0;
    for (const TuningPoint& point : points_) {
      if (const auto found = records.find(point.sizes); found == records.end()) {
        unmeasured += point.weight;
      } else {
        const double ratio =
            (found->second[0]->cost_us + 1e-6) / (cheapest_.at(point.sizes) + 1e-6);
        barred |= &point == &heaviest && ratio > kBarredSlowdown;
        slowdown += point.weight * ratio * (was_run_ ? cheapest_.at(point.sizes) : 1);
      }
    }
    if (slowdown > 0) return {unmeasured, LosesToUntuned(records), barred, slowdown};
    // No point has a record, so the size nearest to the heaviest decides.
    const auto& [sizes, nearest] = *std::ranges::min_element(
        records, {}, [&](const auto& entry) { return SizeDistance(entry.first, heaviest.sizes); });
    return {unmeasured, false, false,
            SizeDistance(sizes, heaviest.sizes) +
                (nearest[0]->cost_us + 1e-6) / (cheapest_.at(sizes) + 1e-6)};
  }

  void UseRecords() {
    const RecordsBySize& chosen = std::ranges::min_element(layouts_, {}, [&](const auto& layout) {
                                    return Regret(layout.second);
                                  })->second;
    for (const auto& [sizes, records] : chosen) {
      winners_.emplace(sizes, records[0]);
      landmarks_.push_back({sizes, draft_.VariantOf(records[0]->schedule)});
      plan_.stale |= records[0]->generator_version != kGeneratorVersion;
    }
    for (Landmark& landmark : landmarks_) {
      for (const Record* record : chosen.at(landmark.sizes)) {
        const auto found = std::ranges::find(plan_.variants, record->schedule, &Variant::schedule);
        if (found == plan_.variants.end()) continue;
        landmark.costs.emplace(found - plan_.variants.begin(), record->cost_us);
      }
    }
    const auto measured = [&](const TuningPoint& p) { return winners_.contains(p.sizes); };
    plan_.match = std::ranges::all_of(points_, measured) ? Match::kExact : Match::kNear;
  }

  Schedule Borrow() {
    const Sizes& sizes = Heaviest().sizes;
    const Space& space = SpaceAt(sizes);
    Schedule schedule = space.Default();
    Records nearest = near_.Rank(workload_, sizes, related_);
    nearest.resize(std::min(nearest.size(), kMaxBorrowAttempts));
    for (const Record* record : nearest) {
      const bool same = record->key == workload_.key && record->sizes == sizes;
      if (same && record->target == target_.ToString()) continue;  // It failed Check.
      const std::optional<Schedule> adapted = space.Adapt(record->schedule);
      if (!adapted) continue;
      if (MayBeatDefault(*record)) schedule = BorrowedOrDefault(space, *record, *adapted);
      plan_.match = Match::kNear;
      plan_.stale = record->generator_version != kGeneratorVersion;
      break;
    }
    return schedule;
  }

  void FillUnmeasuredPoints() {
    const std::vector<Landmark> known = landmarks_;
    for (const TuningPoint& point : points_) {
      const auto distance = [&](const Landmark& l) { return SizeDistance(l.sizes, point.sizes); };
      const Landmark& nearest = *std::ranges::min_element(known, {}, distance);
      if (distance(nearest) <= kTrustedDistance) continue;
      const Space& space = SpaceAt(point.sizes);
      const Schedule& start = plan_.variants[nearest.variant].schedule;
      if (!space.Check(start).ok() || space.WeightLayout(start) != plan_.weight_layout) continue;
      landmarks_.push_back({point.sizes, draft_.VariantOf(space.Refit(start))});
    }
  }

  void ExplainMiss() {
    const auto missing = std::ranges::find_if(
        points_, [&](const TuningPoint& point) { return !winners_.contains(point.sizes); });
    if (missing == points_.end()) return;
    if (cheapest_.contains(missing->sizes)) {
      plan_.difference = "no one weight layout has records at all of its sizes";
      return;
    }
    const Records nearest = near_.Rank(workload_, missing->sizes, related_);
    plan_.difference = nearest.empty() ? "there is no record of this or a similar workload"
                                       : near_.Difference(workload_, missing->sizes, *nearest[0]);
  }

  const Workload& workload_;
  const std::vector<TuningPoint> points_;
  const SymbolRanges reach_;
  const Target& target_;
  const Records related_;
  NearMatches& near_;
  const bool was_run_;

  std::map<Sizes, Space> spaces_;
  // The records that can be used as they are.
  std::map<std::string, RecordsBySize> layouts_;
  std::map<Sizes, double> cheapest_;

  std::map<Sizes, const Record*> winners_;
  DraftPlan draft_;
  WorkloadPlan& plan_ = draft_.plan;
  std::vector<Landmark>& landmarks_ = draft_.landmarks;
};

WorkloadPlan WithRegions(DraftPlan draft) {
  WorkloadPlan plan = std::move(draft.plan);
  if (draft.landmarks.empty()) return plan;
  const auto regions = DivideSizes(draft.landmarks, static_cast<int>(plan.variants.size()));
  for (size_t i = 0; i + 1 < regions.size(); ++i) plan.variants[i].regions = regions[i];
  for (PlannedPoint& each : plan.points) each.variant = plan.VariantFor(each.point.sizes);
  return plan;
}

// A library call serves all sizes, so it is the one that does best over those that were timed.
WorkloadPlan PlanLibraryCall(const Workload& workload, const std::vector<TuningPoint>& points,
                             const Target& target, const Records& related) {
  const std::string target_text = TargetFor(workload.backend, target).ToString();
  std::optional<std::pair<double, double>> least;
  WorkloadPlan best;
  for (const Schedule& schedule : LibrarySchedules(workload.program, workload.backend)) {
    WorkloadPlan plan{.match = Match::kExact, .weight_layout = kLibraryLayout};
    plan.variants = {{schedule}};
    std::pair<double, double> cost;  // The points without a record, and the time of the others.
    for (const TuningPoint& point : points) {
      const auto found = std::ranges::find_if(related, [&](const Record* record) {
        return record->schedule == schedule && record->key == workload.key &&
               record->target == target_text && record->sizes == point.sizes;
      });
      plan.points.push_back({point});
      if (found == related.end()) {
        ++cost.first;
        continue;
      }
      cost.second += point.weight * (*found)->cost_us;
      plan.points.back().record = **found;
      plan.stale |= (*found)->generator_version != kGeneratorVersion;
    }
    if (cost.first > 0) {
      plan.match = cost.first < static_cast<double>(points.size()) ? Match::kNear : Match::kDefault;
      plan.difference = Cat(workload.backend, " has not been timed at it on this target");
    }
    if (least && cost >= *least) continue;
    least = cost;
    best = std::move(plan);
  }
  return best;
}

// For each workload, the values that its symbols can take in some step.
std::vector<SymbolRanges> ReachableSizes(const Partition& partition, const Dimensions& dimensions) {
  SymbolRanges model;
  for (const auto& [name, dimension] : dimensions) model.emplace(name, dimension.range);
  std::vector<SymbolRanges> reach(partition.workloads.size());
  for (const Step& step : partition.steps) {
    for (const auto& [symbol, extent] : step.sizes) {
      const Range range = NumericBounds(extent, model);
      Range& all = reach[step.workload].try_emplace(symbol, range).first->second;
      all = {std::min(all.lowest, range.lowest), std::max(all.highest, range.highest)};
    }
  }
  return reach;
}

// Cheapest first, with ties broken so that the order given does not matter.
Records SortedRecords(std::span<const Record> records) {
  Records sorted;
  for (const Record& record : records) {
    if (record.cost_us >= 0) sorted.push_back(&record);
  }
  const auto order = [](const Record* r) {
    return std::tie(r->cost_us, r->trial, r->key, r->sizes, r->target, r->generator_version);
  };
  std::ranges::sort(sorted, [&](const Record* a, const Record* b) {
    if (order(a) != order(b)) return order(a) < order(b);
    return a->schedule.ToString() < b->schedule.ToString();
  });
  return sorted;
}

}  // namespace

const char* MatchName(Match match) {
  if (match == Match::kExact) return "exact";
  return match == Match::kNear ? "near" : "default";
}

int WorkloadPlan::VariantFor(const Sizes& sizes) const {
  const auto holds = [&](const SymbolRanges& box) {
    return std::ranges::all_of(box, [&](const auto& side) {
      const int64_t size = sizes.at(side.first);
      return size >= side.second.lowest && size <= side.second.highest;
    });
  };
  int position = 0;
  while (position + 1 < variants.size() &&
         std::ranges::none_of(variants[position].regions, holds)) {
    ++position;
  }
  return position;
}

Plan MakePlan(const Partition& partition, const Dimensions& dimensions, const Target& target,
              std::span<const Record> records, FastAt fast_at, const SizeMix& mix,
              const std::map<int, Schedule>& starts) {
  const size_t count = partition.workloads.size();
  absl::flat_hash_map<std::string, std::vector<int>> by_key;
  absl::flat_hash_map<std::string, std::vector<int>> by_family;
  for (int i = 0; i < count; ++i) {
    by_key[partition.workloads[i].key].push_back(i);
    by_family[partition.workloads[i].family].push_back(i);
  }
  std::vector<Records> related(count);
  for (const Record* record : SortedRecords(records)) {
    const auto relate = [&](int i) {
      if (partition.workloads[i].backend == record->schedule.backend) related[i].push_back(record);
    };
    for (const int i : by_family[record->family]) relate(i);
    for (const int i : by_key[record->key]) {
      if (partition.workloads[i].family != record->family) relate(i);
    }
  }
  std::vector<std::vector<TuningPoint>> points(count);
  for (const TuningPoint& point : TuningPoints(partition, dimensions, mix)) {
    points[point.workload].push_back(point);
  }
  const std::vector<SymbolRanges> reach = ReachableSizes(partition, dimensions);
  const Target host = WithoutGpu(target);
  NearMatches near(host);
  std::vector<DraftPlan> drafts;
  for (size_t i = 0; i < count; ++i) {
    const Workload& workload = partition.workloads[i];
    const auto start = starts.find(static_cast<int>(i));
    drafts.push_back(
        workload.IsGenerated()
            ? WorkloadPlanner(workload, points[i], reach[i], host, related[i], near, !mix.empty())
                  .Make(start == starts.end() ? nullptr : &start->second)
            : DraftPlan{PlanLibraryCall(workload, points[i], target, related[i])});
  }
  if (fast_at == FastAt::kAllSizes) AddFarVariants(partition, dimensions, mix, host, drafts);
  Plan plan;
  for (DraftPlan& draft : drafts) plan.workloads.push_back(WithRegions(std::move(draft)));
  return plan;
}

}  // namespace whet
