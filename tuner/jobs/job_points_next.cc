// The part of JobPoints that chooses the next batch.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "compiler/graph/planning/untuned.h"
#include "compiler/schedule/device.h"
#include "tuner/jobs/job_points.h"

namespace whet {
namespace {

constexpr int64_t kBatchSize = 8;
constexpr size_t kMostHints = 12;
// Confirming a batch's challengers takes about as long as this many screening trials.
constexpr int64_t kConfirmingTrials = 4;
// An implementation that is estimated to take this many times as long as the default is not timed.
constexpr double kHopelessImplementation = 2.5;
// Nor is one that took this many times as long at the similar points.
constexpr double kPlainDefeat = 1.08;
// A point's first round computes the reference, and takes about as long as this many runs.
constexpr double kRunsInAFirstRound = 50;
// A point counts as having all the headroom there is if its products take up to 1 - this of its
// time at the peak. Even at the peak it keeps a little, since the peak is only estimated.
constexpr double kAmpleHeadroom = 0.3;
constexpr double kLeastHeadroom = 0.02;
// A point may reach this share of the peak, or this multiple of what the best of its kind has.
constexpr double kSurelyInReach = 0.75;
constexpr double kBeyondTheBest = 1.03;
// Other implementations are expected to gain this many times as much as a point's next trials.
constexpr double kImplementationPromise = 2;
constexpr int kMostPassedOver = 3;
// A record is suggested if it gains this share, to points within this factor of its operations.
constexpr double kSuggestedGain = 0.025;
constexpr double kSimilarOperations = 4.5;

bool AreSimilar(const Workload& a, double a_operations, const Workload& b, double b_operations) {
  const auto [less, more] = std::minmax(a_operations, b_operations);
  return a.family == b.family && a.program.stages.size() == b.program.stages.size() &&
         (&a == &b || more <= kSimilarOperations * less);
}

// Whether `implementation` was timed at some of the points, and lost plainly to `rival` at each.
bool HasLostAt(std::span<const Point* const> points, const std::string& implementation,
               const std::string& rival) {
  bool has_lost = false;
  for (const Point* point : points) {
    std::map<std::string, double> best_us;
    for (const Record& record : point->Records(kGeneratedBackend)) {  // Cheapest first.
      best_us.emplace(record.schedule.implementation, record.cost_us);
    }
    if (!best_us.contains(implementation) || !best_us.contains(rival)) continue;
    if (best_us[implementation] < kPlainDefeat * best_us[rival]) return false;
    has_lost = true;
  }
  return has_lost;
}

// The default schedule of each implementation that has no record yet and is not hopeless. One that
// does less arithmetic than the default is timed whatever became of it at `similar` points.
std::vector<std::string> OtherImplementations(Point& point, std::span<const Point* const> similar) {
  const Space& space = point.search().space();
  const Schedule& untuned = point.search().default_schedule();
  const double limit = kHopelessImplementation * space.Estimate(untuned);
  std::vector<std::string> others;
  for (const Schedule& other : space.Defaults()) {
    if (point.HasRecordOf(other.implementation) || space.Estimate(other) >= limit ||
        !point.NeedsConfirming(other, "")) {
      continue;
    }
    if (space.LeastEstimate(other) < space.LeastEstimate(untuned) ||
        !HasLostAt(similar, other.implementation, untuned.implementation)) {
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
  Search& heaviest = HeaviestOf(workload).point->search();
  const std::string untuned = heaviest.space().WeightLayout(heaviest.default_schedule());
  const auto regret = [&](const std::string& layout) {
    const auto loses = [&](const Entry& entry) {
      const Point::KnownSchedule* own = entry.point->Best(layout);
      const Point::KnownSchedule* other = entry.point->Best(untuned);
      return own != nullptr && other != nullptr && own->cost > kMostLossToUntuned * other->cost;
    };
    const auto slowdown = [&](const Entry& entry) {
      const Point::KnownSchedule* best = entry.point->Best(layout);
      return best != nullptr ? best->cost / entry.point->Best()->cost : 1;
    };
    double sum = 0;
    for (const Entry& entry : workload) {
      sum += entry.weight * slowdown(entry) * (was_run ? entry.point->best_us() : 1);
    }
    return std::tuple(std::ranges::any_of(workload, loses),
                      slowdown(HeaviestOf(workload)) > kBarredSlowdown, sum);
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
    const auto claim = [&](const Entry& entry) { return std::sqrt(entry.weight * own_us(entry)); };
    double total_us = 0;
    double total_claim = 0;
    for (const Entry& entry : workload) {
      total_us += own_us(entry);
      total_claim += claim(entry);
    }
    for (Entry& entry : workload) {
      if (std::exchange(entry.layout, layout) != layout) entry.exhausted = false;
      entry.weighted_us =
          parsed_.alternatives.mix.empty() ? total_us * claim(entry) / total_claim : own_us(entry);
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
    // The untuned build's schedule gives one layout records at all sizes, however soon the job
    // ends.
    const Entry& heaviest = HeaviestOf(WorkloadAt(position));
    if (&heaviest != &entry) borrowed.push_back(heaviest.point->search().default_schedule());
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

// The schedules to time beside the record although no search proposed them: library calls, and
// imported records.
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
  for (const auto& [level, too_long, rank] : order) {
    const size_t i = heaviest_first_[rank];
    Entry& entry = entries_[i];
    Point& point = *entry.point;
    if (request.trials_left == 0 && point.trials() == 0) continue;
    if (level >= 2 && request.deadline - request.now < point.time_per_trial()) continue;
    std::optional<Batch> batch;
    if (IsDeviceBackend(entry.workload->backend)) {
      batch = point.CompareOnDevice(entry.calls, request.libraries);
    } else if (!entry.is_library() || point.Best() == nullptr) {
      batch = point.Confirm(entry.layout, SchedulesToBorrow(i, request.progress),
                            request.trials_left > 0, random);
    }
    if (!batch) batch = point.Compare(ComparisonsAt(i, request));
    if (batch) return Work{entry.point, *std::move(batch), request.deadline};
  }
  return std::nullopt;
}

// As PointTimes::headroom, by entry. The analytic model's clock is not the machine's, so the peak
// is taken from the point that comes nearest to it, if that is faster than the model's. An
// implementation may fall short of its peak everywhere, so a point is held to little more than the
// best of its kind.
std::vector<double> JobPoints::Headrooms() const {
  std::vector<double> rates(entries_.size());
  double peak = 1;
  std::map<std::string, double> best_rates;  // By implementation.
  for (const size_t i : heaviest_first_) {
    const Entry& entry = entries_[i];
    if (entry.is_library() || (entry.weight == 0 && !entry.required) || entry.Best() == nullptr)
      continue;
    const Space& space = entry.point->search().space();
    double least = space.LeastEstimate(entry.Best()->schedule);
    double& best_rate = best_rates[entry.Best()->schedule.implementation];
    best_rate = std::max(best_rate, 1e6 * least / entry.point->best_us());
    peak = std::max(peak, best_rate);
    for (const Schedule& other : entry.point->Contenders({})) {
      least = std::min(least, space.LeastEstimate(other));
    }
    rates[i] = 1e6 * least / entry.point->best_us();
  }
  std::vector<double> headrooms(entries_.size(), 1);
  for (const size_t i : heaviest_first_) {
    if (rates[i] == 0) continue;
    const double best_rate = best_rates[entries_[i].Best()->schedule.implementation];
    const double reach = std::clamp(kBeyondTheBest * best_rate, kSurelyInReach * peak, peak);
    headrooms[i] = std::max(1 - rates[i] / reach, kLeastHeadroom);
  }
  return headrooms;
}

// A point's other sizes are similar points too.
void JobPoints::SuggestNewRecords() {
  for (const size_t i : heaviest_first_) {
    Entry& entry = entries_[i];
    if (entry.is_library() || entry.Best() == nullptr) continue;
    const double gain = 1 - entry.Best()->cost / entry.suggested_cost;
    if (gain < kSuggestedGain) continue;
    entry.suggested_cost = entry.Best()->cost;
    for (const size_t j : heaviest_first_) {
      const Entry& other = entries_[j];
      if (j != i && !other.is_library() &&
          AreSimilar(*entry.workload, entry.operations, *other.workload, other.operations)) {
        other.point->Suggest(entry.Best()->schedule, gain);
      }
    }
  }
}

std::optional<JobPoints::Work> JobPoints::NextScreening(const Request& request, Random& random) {
  if (request.trials_left == 0) return std::nullopt;
  std::vector<std::pair<double, size_t>> ranking;
  std::vector<Schedule> hints;
  std::vector<double> headrooms = Headrooms();
  for (double& headroom : headrooms) headroom = std::min(1.0, headroom / kAmpleHeadroom);
  for (const size_t i : heaviest_first_) {
    const Entry& entry = entries_[i];
    const Point& point = *entry.point;
    if (entry.is_library() || entry.weight == 0 || point.Best() == nullptr) continue;
    if (hints.size() < kMostHints) hints.push_back(point.Best()->schedule);
    if (entry.exhausted || !point.fault().empty()) continue;
    if (entry.primary != i && request.progress < kLayoutsFixed) continue;
    const double seconds = std::max(1e-3, absl::ToDoubleSeconds(point.time_per_trial()));
    // Another implementation may do less arithmetic, so headroom says nothing of it.
    const double promise = AwaitsOtherImplementations(i) ? kImplementationPromise : headrooms[i];
    ranking.emplace_back(entry.weighted_us * point.expected_gain() * promise / seconds, i);
  }
  std::ranges::sort(ranking, std::greater());
  int passed_over = 0;
  for (const auto& [gain, i] : ranking) {
    Entry& entry = entries_[i];
    const absl::Duration per_trial = std::max(entry.point->time_per_trial(), absl::Milliseconds(1));
    const absl::Time finish_by = request.deadline - kConfirmingTrials * per_trial;
    const int64_t count =
        std::min({kBatchSize, request.trials_left, (finish_by - request.now) / per_trial});
    if (count < 1) continue;
    if (AwaitsOtherImplementations(i)) {
      entry.implementations_tried = true;
      std::vector<const Point*> similar;
      for (const size_t j : heaviest_first_) {
        const Entry& other = entries_[j];
        if (AreSimilar(*entry.workload, entry.operations, *other.workload, other.operations)) {
          similar.push_back(other.point.get());
        }
      }
      entry.point->AddRivals(OtherImplementations(*entry.point, similar));
      if (std::optional<Batch> batch = entry.point->Compare(ComparisonsAt(i, request))) {
        return Work{entry.point, *std::move(batch), request.deadline};
      }
      // It came first only for their sake. Looking for them is slow, so few are passed over.
      const auto is_ahead = [&](const auto& other) {
        return other.first < gain && other.first > gain * headrooms[i] / kImplementationPromise;
      };
      if (std::ranges::any_of(ranking, is_ahead) && ++passed_over <= kMostPassedOver) continue;
    }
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
  return passed_over > 0 ? NextScreening(request, random) : std::nullopt;
}

std::optional<JobPoints::Work> JobPoints::Next(const Request& request, Random& random) {
  UpdateWorkloads(request.progress);
  SuggestNewRecords();
  std::optional<Work> work = NextConfirming(request, random);
  if (!work) work = NextRematch(request);
  return work ? work : NextScreening(request, random);
}

}  // namespace whet
