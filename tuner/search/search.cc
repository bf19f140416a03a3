#include "tuner/search/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tuner/search/kinds.h"
#include "tuner/search/local_model.h"

namespace whet {
namespace {

constexpr size_t kElites = 4;
constexpr size_t kSurvivors = 12;
constexpr int kGenerations = 4;
constexpr int kChildrenPerGeneration = 80;
constexpr int kSamples = 24;
constexpr size_t kMostWaitingSeeds = 4;
// A search that starts with this many stored trials has had the other fusions.
constexpr int kTrialsThatCoverFusions = 24;
// Trials that the local model is fitted to: half the fastest, half the latest.
constexpr size_t kMostLocalTrials = 128;
constexpr int kMostSpares = 56;
// Larger errors are clamped: they are outliers, which say little about similar schedules.
constexpr double kLargestLogError = 0.5;
// On a CPU that the analytic model does not know, the best may lie where it expects little. So some
// proposals are scouts, chosen as if the predictions were this many times as uncertain.
constexpr double kScoutDeviationScale = 4;
constexpr size_t kProposalsPerScout = 4;
// Coordinate descent skips a neighbour that is expected to gain less than this share of the time.
constexpr double kLeastGain = 0.003;

CostModel::Features WithEstimate(CostModel::Features features, double relative_estimate) {
  features.push_back(static_cast<float>(std::log(relative_estimate)));
  return features;
}

}  // namespace

// The schedules considered for one batch, ranked by how much each is expected to gain on the best.
// Costs here are logarithms, with that of the fastest trial as 0.
class Search::Population {
 public:
  Population(const Search& search, const Request& request, Random& random)
      : search_(search), request_(request), random_(random) {
    const std::vector<const Observed*> trials = search.SelectTrials(kMostLocalTrials);
    for (const Observed* observed : trials) Insert(observed->schedule, Kind::kMeasured);
    Predict();
    const auto log_cost = [&](size_t i) {
      return std::log(trials[i]->cost.value_or(1) / trials[0]->cost.value_or(1));
    };
    for (size_t i = 0; i < trials.size(); ++i) {
      const double usual = -members_[0].predicted;
      local_.Add(members_[i].posterior,
                 std::clamp(log_cost(i) - members_[i].predicted, usual - kLargestLogError,
                            usual + kLargestLogError));
    }
    // The fastest trials are the elites. Their cost is the local model's mean, which is less noisy.
    for (size_t i = 0; i < trials.size() && elites_.size() < kElites; ++i) {
      if (!search.MatchesLayout(members_[i].schedule, request)) continue;
      elites_.push_back(i);
      local_.Update(members_[i].posterior);
      best_ = std::min(best_, members_[i].mean());
    }
    if (elites_.empty()) {
      best_ = 0;
      Offer(search.default_schedule(), Kind::kBred);
    }
  }

  void Exclude(const Schedule& schedule) { offered_.insert(FingerprintOf(schedule.ToString())); }

  void AddNeighboursOfBest() {
    if (elites_.empty()) return;
    for (Schedule& neighbour : search_.space_.Neighbours(members_[elites_[0]].schedule)) {
      Offer(std::move(neighbour), Kind::kNeighbour);
    }
  }

  void AddHintsAndSamples() {
    for (const Schedule& hint : request_.hints) {
      if (std::optional<Schedule> adapted = search_.space_.Adapt(hint)) {
        Offer(*std::move(adapted), Kind::kBred);
      }
    }
    for (int i = 0; i < kSamples; ++i) Offer(search_.space_.Sample(random_), Kind::kBred);
  }

  void Breed() {
    std::vector<size_t> parents = Ranking();
    parents.resize(std::min(parents.size(), kSurvivors));
    parents.insert(parents.end(), elites_.begin(), elites_.end());
    for (int i = 0; i < kChildrenPerGeneration && !parents.empty(); ++i) {
      const Member& parent = members_[parents[random_() % parents.size()]];
      Offer(search_.space_.Mutate(parent.schedule, random_), Kind::kBred);
    }
  }

  // Fills `proposals` up to the request, as far as there are members to fill it with.
  void TakeAny(std::vector<Schedule>& proposals) {
    Take([](const Member&) { return true; }, request_.finishing ? 1 : kScoutDeviationScale,
         proposals);
  }
  void TakeNeighbours(std::vector<Schedule>& proposals) {
    Take([](const Member& m) { return m.kind == Kind::kNeighbour && m.gain >= kLeastGain; },
         /*scout_scale=*/1, proposals);
  }

 private:
  enum class Kind : uint8_t { kMeasured, kNeighbour, kBred, kTaken };
  struct Member {
    Schedule schedule;
    Kind kind;
    LocalModel::Posterior posterior;
    double predicted = 0;  // By the cost model.
    double gain = 0;

    double mean() const { return predicted + posterior.error(); }
  };

  void Insert(Schedule schedule, Kind kind) {
    LocalModel::Posterior posterior(schedule, SlackShares(search_.space_, schedule));
    members_.push_back({std::move(schedule), kind, std::move(posterior)});
  }

  void Offer(Schedule schedule, Kind kind) {
    const Fingerprint fingerprint = FingerprintOf(schedule.ToString());
    if (search_.IsUntried(fingerprint) && offered_.insert(fingerprint).second &&
        search_.MatchesLayout(schedule, request_)) {
      Insert(std::move(schedule), kind);
    }
  }

  // Asks the cost model about the members added since the last call.
  void Predict() {
    std::vector<CostModel::Features> rows;
    for (size_t i = predicted_; i < members_.size(); ++i) {
      Member& member = members_[i];
      const double estimate = search_.space_.Estimate(member.schedule) / search_.unit_estimate_;
      member.predicted = std::log(estimate);
      rows.push_back(WithEstimate(search_.space_.Features(member.schedule), estimate));
    }
    for (const float residual : search_.model_->Predict(rows)) {
      Member& member = members_[predicted_++];
      member.predicted = std::isfinite(member.predicted) ? member.predicted + residual : 0;
    }
  }

  // The members that may be proposed, most promising first.
  std::vector<size_t> Ranking(double deviation_scale = 1) {
    Predict();
    std::vector<size_t> ranking;
    for (size_t i = 0; i < members_.size(); ++i) {
      Member& member = members_[i];
      if (member.kind == Kind::kMeasured || member.kind == Kind::kTaken) continue;
      local_.Update(member.posterior);
      member.gain =
          ExpectedImprovement(best_, member.mean(), deviation_scale * member.posterior.deviation());
      ranking.push_back(i);
    }
    std::ranges::stable_sort(ranking, std::greater(), [&](size_t i) { return members_[i].gain; });
    return ranking;
  }

  // Each proposal is added to the local model as if it had measured its mean (the "kriging
  // believer" rule), so that the next one differs from it.
  void Take(bool (*wanted)(const Member&), double scout_scale, std::vector<Schedule>& proposals) {
    while (std::ssize(proposals) < request_.count) {
      const bool scouts = (proposals.size() + 1) % kProposalsPerScout == 0;
      const std::vector<size_t> ranking = Ranking(scouts ? scout_scale : 1);
      const auto first =
          std::ranges::find_if(ranking, [&](size_t i) { return wanted(members_[i]); });
      if (first == ranking.end()) return;
      Member& member = members_[*first];
      member.kind = Kind::kTaken;
      local_.Add(member.posterior, member.posterior.error());
      best_ = std::min(best_, member.mean());
      proposals.push_back(member.schedule);
    }
  }

  const Search& search_;
  const Request& request_;
  Random& random_;
  LocalModel local_;
  std::vector<Member> members_;
  size_t predicted_ = 0;
  absl::flat_hash_set<Fingerprint> offered_;
  std::vector<size_t> elites_;  // The fastest measured members in the requested layout.
  double best_ = std::numeric_limits<double>::infinity();
};

Search::Search(Space space, std::shared_ptr<CostModel> model, int64_t group)
    : space_(std::move(space)), model_(std::move(model)), group_(group) {
  model_->ForgetGroup(group_);
}

const Schedule& Search::default_schedule() const {
  if (!default_) default_ = space_.Default();
  return *default_;
}

void Search::AddSeed(Schedule foreign) {
  if (foreign_seeds_.size() == kMostWaitingSeeds) foreign_seeds_.erase(foreign_seeds_.begin());
  foreign_seeds_.push_back(std::move(foreign));
}

void Search::AdaptSeeds() {
  for (const Schedule& foreign : std::exchange(foreign_seeds_, {})) {
    std::optional<Schedule> seed = space_.Check(foreign).ok() ? foreign : space_.Adapt(foreign);
    if (seed && std::ranges::count(seeds_, *seed) == 0) seeds_.push_back(*std::move(seed));
  }
}

bool Search::IsUntried(Fingerprint schedule) const {
  return !serials_.contains(schedule) && !pending_.contains(schedule);
}

bool Search::MatchesLayout(const Schedule& schedule, const Request& request) const {
  return !request.weight_layout || space_.WeightLayout(schedule) == request.weight_layout;
}

std::vector<const Search::Observed*> Search::SelectTrials(size_t most) const {
  std::vector<const Observed*> trials;
  for (const Observed& observed : observed_) {
    if (observed.cost) trials.push_back(&observed);
  }
  std::ranges::stable_sort(trials, {}, &Observed::cost);
  if (trials.size() > most) {
    std::ranges::sort(std::span(trials).subspan(most / 2), std::greater());
    trials.resize(most);
  }
  return trials;
}

// More is kept than is needed now, since one of the fastest may turn out to be slow.
void Search::PruneObserved() {
  if (observed_.size() < 3 * kMostLocalTrials / 2) return;
  std::vector<const Observed*> kept = SelectTrials(5 * kMostLocalTrials / 4);
  std::ranges::sort(kept);
  std::vector<Observed> rest;
  rest.reserve(kept.size());
  for (const Observed* observed : kept) rest.push_back(*observed);
  observed_ = std::move(rest);
}

std::vector<Schedule> Search::Choose(const Request& request, Random& random) const {
  std::vector<Schedule> proposals;
  for (const Schedule& seed : seeds_) {
    const Fingerprint fingerprint = FingerprintOf(seed.ToString());
    if (2 * std::ssize(proposals) < request.count && IsUntried(fingerprint) &&
        MatchesLayout(seed, request)) {
      proposals.push_back(seed);
    }
  }

  Population population(*this, request, random);
  for (const Schedule& seed : proposals) population.Exclude(seed);
  population.AddNeighboursOfBest();
  if (request.finishing) population.TakeNeighbours(proposals);
  if (std::ssize(proposals) == request.count) return proposals;

  population.AddHintsAndSamples();
  for (int generation = 0; generation < kGenerations; ++generation) population.Breed();
  population.TakeAny(proposals);
  return proposals;
}

std::vector<Schedule> Search::Propose(const Request& request, Random& random) {
  if (unit_estimate_ == 0) unit_estimate_ = space_.Estimate(default_schedule());
  AdaptSeeds();
  if (!std::exchange(has_fusions_, true) && std::ssize(serials_) < kTrialsThatCoverFusions) {
    const std::vector<const Observed*> trials = SelectTrials(kMostLocalTrials);
    for (Schedule& fusion :
         OtherFusions(space_, trials.empty() ? default_schedule() : trials[0]->schedule)) {
      if (std::ranges::count(seeds_, fusion) == 0) seeds_.push_back(std::move(fusion));
    }
  }
  std::erase_if(spares_, [&](const Schedule& spare) {
    return !IsUntried(FingerprintOf(spare.ToString())) || !MatchesLayout(spare, request);
  });
  const int demand = static_cast<int>(pending_.size()) + 2 * waiting_workers_ * request.count;
  if (demand == 0 || std::ssize(spares_) < request.count) {
    Request more = request;
    more.count += std::min(demand, kMostSpares);
    spares_ = Choose(more, random);
  }
  const auto end = spares_.begin() + std::min<ptrdiff_t>(request.count, std::ssize(spares_));
  std::vector<Schedule> proposals(spares_.begin(), end);
  spares_.erase(spares_.begin(), end);
  for (const Schedule& proposal : proposals) pending_.insert(FingerprintOf(proposal.ToString()));
  return proposals;
}

void Search::Withdraw(const Schedule& schedule) {
  // It was more promising than any spare, so the spares are dropped to let it be chosen again.
  if (pending_.erase(FingerprintOf(schedule.ToString())) > 0) spares_.clear();
}

void Search::Observe(const Schedule& schedule, std::optional<double> cost) {
  if (unit_estimate_ == 0) unit_estimate_ = space_.Estimate(schedule);
  PruneObserved();
  const Fingerprint fingerprint = FingerprintOf(schedule.ToString());
  pending_.erase(fingerprint);
  const int serial =
      serials_.try_emplace(fingerprint, static_cast<int>(serials_.size())).first->second;
  auto observed = std::ranges::find(observed_, serial, &Observed::serial);
  if (observed == observed_.end())
    observed = observed_.insert(observed, Observed{serial, schedule});
  if (std::exchange(observed->cost, cost) == cost || !cost) return;
  const double estimate = space_.Estimate(schedule) / unit_estimate_;
  model_->Set(group_, serial,
              {.features = WithEstimate(space_.Features(schedule), estimate),
               .cost = *cost,
               .estimate = estimate});
}

}  // namespace whet
