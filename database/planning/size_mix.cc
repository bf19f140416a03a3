#include "database/planning/size_mix.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/ir/limits.h"
#include "proto/mix.h"
#include "proto/status.h"

namespace whet {
namespace {

using Point = v1::Mix::Point;
using Points = std::vector<Point>;

// These are in octaves. Even the next size has other remainders, and beyond some distance one
// schedule fits as badly as another.
constexpr double kInexact = 0.25;
constexpr double kFarthest = 4;
constexpr double kNearEnoughForFleet = 0.5;

constexpr size_t kMostCandidates = 64;
constexpr size_t kTagDigits = 16;
// A size is worth tuning if it saves this much Misfit, or stands for this share of the time.
constexpr double kLeastGain = 0.02;
constexpr double kLeastShare = 0.02;
constexpr double kLeastShareForFleet = 0.05;
// The weight of a user's sizes beside the stored ones.
constexpr double kUsersVoice = 0.75;
// A fleet's process weighs as one beside the earlier submissions, of which this many count.
constexpr int kMostSubmissions = 8;
// In a fleet, a stored size counts this many times over against one that would displace it.
constexpr double kIncumbency = 2;

double Octaves(const Point& a, const Point& b) {
  const auto log = [](int64_t size) { return std::log2(std::max(static_cast<double>(size), 0.5)); };
  double most = 0;
  for (const auto& [name, size] : a.dimensions()) {
    const auto other = b.dimensions().find(name);
    if (other == b.dimensions().end()) return kFarthest;
    most = std::max(most, std::abs(log(size) - log(other->second)));
  }
  return most;
}

// How badly the schedules of one size suit the other.
double Misfit(const Point& a, const Point& b) {
  const double octaves = Octaves(a, b);
  return octaves == 0 ? 0 : std::min(kInexact + octaves, kFarthest);
}

Point& Nearest(Points& chosen, const Point& point) {
  return *std::ranges::min_element(chosen, {}, [&](const Point& c) { return Octaves(point, c); });
}

// With shares that add up to `total`.
Points Scaled(const v1::Mix& mix, double total) {
  Points points(mix.points().begin(), mix.points().end());
  double sum = 0;
  for (const Point& point : points) sum += point.share();
  for (Point& point : points) point.set_share(point.share() * total / sum);
  return points;
}

std::string SizesOf(const Point& point) {
  return absl::StrJoin(Sizes(point.dimensions().begin(), point.dimensions().end()), ",",
                       absl::PairFormatter("="));
}

// Gives each of `chosen` the share of the `demand` that is nearest to it, and drops those that get
// next to none.
v1::Mix ShareOut(Points chosen, const Points& demand) {
  while (true) {
    for (Point& point : chosen) {
      point.clear_share();
      point.clear_spread();
    }
    for (const Point& point : demand) {
      Point& nearest = Nearest(chosen, point);
      nearest.set_share(nearest.share() + point.share());
      nearest.set_spread(nearest.spread() + point.share() * Octaves(point, nearest));
    }
    std::ranges::stable_sort(chosen, std::greater(), &Point::share);
    if (chosen.back().share() >= kLeastShare) break;
    chosen.pop_back();
  }
  v1::Mix mix;
  std::set<std::string> sizes;
  for (Point& point : chosen) {
    point.set_spread(point.spread() / point.share());
    sizes.insert(SizesOf(point));
    *mix.add_points() = std::move(point);
  }
  mix.set_tag(HexDigest(absl::StrJoin(sizes, ";")).substr(0, kTagDigits));
  return mix;
}

// The points at evenly spaced shares of the time, in the order of their sizes, and the heaviest.
std::vector<size_t> Candidates(const Points& points) {
  std::vector<size_t> order(points.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return points[i].share(); });
  if (order.size() <= kMostCandidates) return order;
  std::vector<size_t> candidates(order.begin(), order.begin() + kMostCandidates / 2);
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    double volume = 0;
    for (const auto& [name, size] : points[i].dimensions()) volume += std::log1p(size);
    return std::lround(volume * 1e6);  // The order of the terms varies.
  });
  constexpr double kStride = 2.0 / kMostCandidates;
  double passed = kStride / 2;
  for (const size_t i : order) {
    passed += points[i].share();
    if (passed >= kStride) candidates.push_back(i);
    passed = std::fmod(passed, kStride);
  }
  return candidates;
}

// Weighted k-medoids: adds the best candidate while that pays, and after each, replaces every
// medoid by the best in its place.
Points Medoids(const Points& points, int most) {
  const std::vector<size_t> candidates = Candidates(points);
  std::vector<std::vector<double>> misfits;
  for (const size_t candidate : candidates) {
    std::vector<double>& row = misfits.emplace_back();
    for (const Point& each : points) row.push_back(each.share() * Misfit(each, points[candidate]));
  }
  const auto cost = [&](const std::vector<size_t>& rows) {
    double sum = 0;
    for (size_t i = 0; i < points.size(); ++i) {
      double least = misfits[rows[0]][i];
      for (const size_t row : rows) least = std::min(least, misfits[row][i]);
      sum += least;
    }
    return sum;
  };
  const auto improve = [&](std::vector<size_t>& rows, size_t position) {
    std::pair<double, size_t> best = {kFarthest + 1, 0};
    for (rows[position] = 0; rows[position] < candidates.size(); ++rows[position]) {
      best = std::min(best, {cost(rows), rows[position]});
    }
    rows[position] = best.second;
  };
  std::vector<size_t> chosen;
  while (std::ssize(chosen) < most) {
    std::vector<size_t> more = chosen;
    more.push_back(0);
    for (size_t turn = 2 * more.size(); turn-- > 0;) improve(more, turn % more.size());
    if (!chosen.empty() && cost(chosen) - cost(more) < kLeastGain) break;
    chosen = std::move(more);
  }
  Points medoids;
  for (const size_t row : chosen) medoids.push_back(points[candidates[row]]);
  return medoids;
}

double MisfitOfAll(const Points& demand, Points chosen) {
  double sum = 0;
  for (const Point& point : demand) sum += point.share() * Misfit(point, Nearest(chosen, point));
  return sum;
}

// Of all the dimensions. A symbol that only a run computes keeps its typical size.
std::optional<Sizes> SizesWithin(const Point& point, const Dimensions& dimensions) {
  Sizes sizes = CommonestSizes(dimensions);
  for (auto& [name, size] : sizes) {
    const auto seen = point.symbols().find(name);
    if (seen == point.symbols().end()) continue;
    const Range& range = dimensions.at(name).range;
    size = seen->second;
    if (size < range.lowest || size > (range.open() ? kMaxOpenSize : range.highest)) return {};
  }
  return sizes;
}

SizeMix SizeMixOf(const v1::Mix& mix, const Dimensions& dimensions) {
  SizeMix result;
  double total = 0;
  for (const Point& point : mix.points()) {
    const std::optional<Sizes> sizes = SizesWithin(point, dimensions);
    if (!sizes || sizes->empty()) continue;
    if (result.empty()) result.heaviest = *sizes;
    result.runs[*sizes] += point.share() / point.run_us();
    total += point.share() / point.run_us();
  }
  for (auto& [sizes, runs] : result.runs) runs /= total;
  return result;
}

}  // namespace

v1::Mix ReduceMix(const v1::Mix& seen, int most) {
  if (seen.points().empty()) return seen;
  const Points points = Scaled(seen, 1);
  return ShareOut(Medoids(points, most), points);
}

v1::Mix MergeMixes(const v1::Mix& stored, const v1::Mix& seen, Submitter submitter) {
  if (seen.points().empty()) return stored;
  const bool fleet = submitter == Submitter::kFleet && !stored.points().empty();
  const int submissions = std::min(stored.submissions(), kMostSubmissions);
  double voice = fleet ? 1.0 / (std::max(submissions, 1) + 1) : kUsersVoice;
  if (stored.points().empty()) voice = 1;

  const Points known = Scaled(stored, 1 - voice);
  Points chosen = known;
  Points demand = known;
  for (const Point& point : Scaled(seen, voice)) {
    demand.push_back(point);
    const double near = std::max(point.spread(), fleet ? kNearEnoughForFleet : 0);
    const auto serves = [&](const Point& other) { return Octaves(point, other) <= near; };
    if (std::ranges::any_of(known, serves)) continue;
    if (!fleet || point.share() >= kLeastShareForFleet * voice) chosen.push_back(point);
  }
  for (size_t incumbents = known.size(); chosen.size() > kMostMixPoints;) {
    const double before = MisfitOfAll(demand, chosen);
    std::vector<double> losses;
    for (size_t i = 0; i < chosen.size(); ++i) {
      Points others = chosen;
      others.erase(others.begin() + i);
      losses.push_back((MisfitOfAll(demand, others) - before) *
                       (fleet && i < incumbents ? kIncumbency : 1));
    }
    const size_t least = std::ranges::min_element(losses) - losses.begin();
    chosen.erase(chosen.begin() + least);
    if (least < incumbents) --incumbents;
  }
  v1::Mix merged = ShareOut(std::move(chosen), demand);
  merged.set_submissions(submissions + 1);
  const auto is_known = [&](const Point& point) {
    return std::ranges::any_of(known, [&](const Point& k) { return Octaves(point, k) == 0; });
  };
  return fleet && std::ranges::all_of(merged.points(), is_known) ? stored : merged;
}

bool ApplyMix(const v1::Mix& mix, Alternatives& alternatives) {
  if (!alternatives.mix.empty()) {
    alternatives.mix = {};
    ListPoints(alternatives);
  }
  SizeMix sizes = SizeMixOf(mix, alternatives.dimensions);
  if (sizes.empty()) return false;
  alternatives.mix_plan_key = MixPlanKey(PlanKey(alternatives), mix);
  alternatives.mix = std::move(sizes);
  ListPoints(alternatives);
  return true;
}

bool HasAllRecords(const Alternatives& alternatives, const Target& target,
                   std::span<const Record> records) {
  const std::vector<const Record*> best = BestRecords(alternatives, target, records);
  return std::ranges::all_of(DefaultCover(alternatives), [&](int option) {
    return std::ranges::all_of(alternatives.options[option].points,
                               [&](const auto& point) { return best[point.first] != nullptr; });
  });
}

const v1::Mix* ChooseMix(const v1::LookupResponse& response, const Target& target,
                         std::span<const Record> records, Alternatives& alternatives) {
  const v1::Mix* newest = nullptr;
  for (const v1::Mix& mix : response.mixes()) {
    if (!ApplyMix(mix, alternatives)) continue;
    if (HasAllRecords(alternatives, target, records)) return &mix;
    if (newest == nullptr) newest = &mix;
  }
  ApplyMix({}, alternatives);
  if (newest == nullptr || HasAllRecords(alternatives, target, records)) return nullptr;
  ApplyMix(*newest, alternatives);
  return newest;
}

}  // namespace whet
