#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace whet {
namespace {

constexpr size_t kLeaders = 5;
constexpr size_t kSurvivors = 12;
constexpr int kGenerations = 3;
constexpr int kChildrenPerGeneration = 64;
constexpr int kStrangers = 32;
// The share of a parent's surprise, measured against predicted, that its children inherit.
constexpr double kInheritance = 0.7;
// Predictions are blurred by about their own error, so that the same mistake is not made every
// time.
constexpr double kLogNoise = 0.03;
// Descent passes over a neighbour that is predicted to be this much slower than the best.
constexpr double kHopelessLogRatio = 0.2;

CostModel::Features WithEstimate(CostModel::Features features, double relative_estimate) {
  features.push_back(static_cast<float>(std::log(relative_estimate)));
  return features;
}

}  // namespace

// The schedules considered for one batch, each with a predicted logarithm of its cost.
class Search::Pool {
 public:
  enum class Origin : uint8_t { kLeader, kNeighbour, kBred, kStranger };

  Pool(Search& search, const Request& request, Random& random)
      : search_(search), request_(request), random_(random) {
    const std::vector<Observed> leaders = search.Leaders(request);
    for (const Observed& leader : leaders) Add(leader.schedule, Origin::kLeader, 0);
    if (members_.empty()) Add(search.default_, Origin::kBred, 0);
    Score();
    // The model predicts up to a constant, which the leaders' real costs settle.
    std::vector<double> errors;
    for (size_t i = 0; i < leaders.size(); ++i) {
      errors.push_back(std::log(leaders[i].cost.value_or(1)) - members_[i].score);
      usual_error_ += errors.back() / static_cast<double>(leaders.size());
    }
    for (size_t i = 0; i < leaders.size(); ++i) {
      members_[i].score += errors[i];
      members_[i].correction = usual_error_ + kInheritance * (errors[i] - usual_error_);
    }
  }

  void AddNeighboursOfBest() {
    if (members_.empty() || members_[0].origin != Origin::kLeader) return;
    for (Schedule& neighbour : search_.space_.Neighbours(members_[0].schedule)) {
      Add(std::move(neighbour), Origin::kNeighbour, members_[0].correction);
    }
    Score();
    for (Member& member : members_) {
      if (member.origin == Origin::kNeighbour &&
          member.score > members_[0].score + kHopelessLogRatio) {
        member.origin = Origin::kBred;
      }
    }
  }

  void AddStrangers() {
    for (const Schedule& hint : request_.hints) {
      if (std::optional<Schedule> adapted = search_.space_.Adapt(hint)) {
        Add(*std::move(adapted), Origin::kStranger, usual_error_);
      }
    }
    for (int i = 0; i < kStrangers; ++i) {
      Add(search_.space_.Sample(random_), Origin::kStranger, usual_error_);
    }
    Score();
  }

  // Strangers breed apart from the rest, or they would never get as far as being measured.
  void Breed() {
    const std::vector<size_t> natives =
        Best(kSurvivors, [](const Member& member) { return member.origin != Origin::kStranger; });
    const std::vector<size_t> strangers = Best(
        kSurvivors / 4, [](const Member& member) { return member.origin == Origin::kStranger; });
    for (int i = 0; i < kChildrenPerGeneration; ++i) {
      const bool strange = natives.empty() || i % 4 == 0;
      const std::vector<size_t>& parents = strange ? strangers : natives;
      if (parents.empty()) continue;
      const Member& parent = members_[parents[random_() % parents.size()]];
      Add(search_.space_.Mutate(parent.schedule, random_),
          strange ? Origin::kStranger : Origin::kBred, parent.correction);
    }
    Score();
  }

  // Moves up to `count` of the most promising untried schedules, of `origin` if it is given, to
  // `proposals`, but does not take those beyond the request.
  void Take(int count, std::optional<Origin> origin, std::vector<Schedule>& proposals) {
    count = std::min(count, request_.count - static_cast<int>(proposals.size()));
    std::normal_distribution<double> noise(0, kLogNoise);
    std::vector<std::pair<double, size_t>> ranking;
    for (size_t i = 0; i < members_.size(); ++i) {
      if (origin.value_or(members_[i].origin) == members_[i].origin &&
          IsUntried(members_[i].text)) {
        ranking.emplace_back(members_[i].score + noise(random_), i);
      }
    }
    std::ranges::sort(ranking);
    for (int i = 0; i < count && i < std::ssize(ranking); ++i) {
      const Member& member = members_[ranking[i].second];
      search_.pending_.insert(member.text);
      proposals.push_back(member.schedule);
    }
  }

 private:
  struct Member {
    Schedule schedule;
    std::string text;
    Origin origin;
    double correction;  // To the model's prediction.
    double score = 0;
  };

  bool IsUntried(const std::string& text) const {
    return !search_.positions_.contains(text) && !search_.pending_.contains(text);
  }

  void Add(Schedule schedule, Origin origin, double correction) {
    std::string text = schedule.ToString();
    if (origin != Origin::kLeader && !IsUntried(text)) return;
    if (!texts_.insert(text).second) return;
    if (request_.weight_layout && search_.space_.WeightLayout(schedule) != request_.weight_layout) {
      return;
    }
    members_.push_back({std::move(schedule), std::move(text), origin, correction});
  }

  // Scores the members added since the last call.
  void Score() {
    std::vector<CostModel::Features> rows;
    for (size_t i = scored_; i < members_.size(); ++i) {
      Member& member = members_[i];
      const double estimate = search_.space_.Estimate(member.schedule) / search_.default_estimate_;
      member.score = std::log(estimate) + member.correction;
      rows.push_back(WithEstimate(search_.space_.Features(member.schedule), estimate));
    }
    for (const float residual : search_.model_->Predict(rows)) {
      Member& member = members_[scored_++];
      member.score = std::isfinite(member.score) ? member.score + residual : 0;
    }
  }

  std::vector<size_t> Best(size_t count, bool (*wanted)(const Member&)) const {
    std::vector<size_t> best;
    for (size_t i = 0; i < members_.size(); ++i) {
      if (wanted(members_[i])) best.push_back(i);
    }
    std::ranges::stable_sort(best, {}, [&](size_t i) { return members_[i].score; });
    best.resize(std::min(best.size(), count));
    return best;
  }

  Search& search_;
  const Request& request_;
  Random& random_;
  std::vector<Member> members_;  // The leaders come first, the best of them first of all.
  absl::flat_hash_set<std::string> texts_;
  size_t scored_ = 0;
  double usual_error_ = 0;
};

Search::Search(Space space, std::shared_ptr<CostModel> model, int64_t group)
    : space_(std::move(space)),
      default_(space_.Default()),
      default_estimate_(space_.Estimate(default_)),
      model_(std::move(model)),
      group_(group) {
  model_->ForgetGroup(group_);
}

void Search::AddSeed(const Schedule& foreign) {
  std::optional<Schedule> seed = space_.Check(foreign).ok() ? foreign : space_.Adapt(foreign);
  if (seed && std::ranges::count(seeds_, *seed) == 0) seeds_.push_back(*std::move(seed));
}

std::vector<Search::Observed> Search::Leaders(const Request& request) const {
  std::vector<const Observed*> ranking;
  for (const Observed& observed : observed_) {
    if (observed.cost) ranking.push_back(&observed);
  }
  std::ranges::stable_sort(ranking, {}, &Observed::cost);
  std::vector<Observed> leaders;
  for (const Observed* observed : ranking) {
    if (leaders.size() == kLeaders) break;
    if (!request.weight_layout ||
        space_.WeightLayout(observed->schedule) == request.weight_layout) {
      leaders.push_back(*observed);
    }
  }
  return leaders;
}

void Search::TakeSeeds(const Request& request, std::vector<Schedule>& proposals) {
  for (const Schedule& seed : seeds_) {
    if (2 * std::ssize(proposals) >= request.count) break;
    if (request.weight_layout && space_.WeightLayout(seed) != request.weight_layout) continue;
    const std::string text = seed.ToString();
    if (!positions_.contains(text) && pending_.insert(text).second) proposals.push_back(seed);
  }
}

std::vector<Schedule> Search::Propose(const Request& request, Random& random) {
  std::vector<Schedule> proposals;
  TakeSeeds(request, proposals);

  Pool pool(*this, request, random);
  pool.AddNeighboursOfBest();
  pool.Take(request.finishing ? request.count : request.count / 4, Pool::Origin::kNeighbour,
            proposals);
  if (std::ssize(proposals) == request.count) return proposals;

  pool.AddStrangers();
  for (int generation = 0; generation < kGenerations; ++generation) pool.Breed();
  if (!request.finishing) pool.Take(request.count / 4, Pool::Origin::kStranger, proposals);
  pool.Take(request.count, std::nullopt, proposals);
  return proposals;
}

void Search::Withdraw(const Schedule& schedule) { pending_.erase(schedule.ToString()); }

void Search::Observe(const Schedule& schedule, std::optional<double> cost) {
  const std::string text = schedule.ToString();
  pending_.erase(text);
  const auto [entry, is_new] = positions_.try_emplace(text, static_cast<int>(observed_.size()));
  if (is_new) observed_.push_back({schedule});
  const int position = entry->second;
  if (std::exchange(observed_[position].cost, cost) == cost || !cost) return;
  const double estimate = space_.Estimate(schedule) / default_estimate_;
  model_->Set(group_, position,
              {.features = WithEstimate(space_.Features(schedule), estimate),
               .cost = *cost,
               .estimate = estimate});
}

}  // namespace whet
