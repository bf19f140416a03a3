#include "tuner/search/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tuner/search/local_model.h"

namespace whet {
namespace {

constexpr size_t kLeaders = 4;
constexpr size_t kSurvivors = 12;
constexpr int kGenerations = 4;
constexpr int kChildrenPerGeneration = 80;
constexpr int kSamples = 24;
// Trials that the local model is fitted to: half the fastest, half the latest.
constexpr size_t kMostEvidence = 128;
constexpr int kMostSpares = 56;
// An error beyond this is a cliff, which says little about the ground around it.
constexpr double kLargestLogError = 0.5;
// On a CPU that the analytic model does not know, the best may lie where it expects little. So some
// proposals are scouts, chosen as if the predictions were this many times as uncertain.
constexpr double kScoutsDoubt = 4;
constexpr size_t kProposalsPerScout = 4;
// Descent passes over a neighbour that is expected to gain less than this share of the time.
constexpr double kLeastGain = 0.003;

CostModel::Features WithEstimate(CostModel::Features features, double relative_estimate) {
  features.push_back(static_cast<float>(std::log(relative_estimate)));
  return features;
}

}  // namespace

// The schedules considered for one batch, ranked by how much each is expected to gain on the best.
// Costs here are logarithms, with that of the fastest trial as 0.
class Search::Pool {
 public:
  Pool(const Search& search, const Request& request, Random& random)
      : search_(search), request_(request), random_(random) {
    const std::vector<const Observed*> evidence = search.Evidence(kMostEvidence);
    for (const Observed* observed : evidence) Insert(observed->schedule, Kind::kMeasured);
    Predict();
    const auto log_cost = [&](size_t i) {
      return std::log(evidence[i]->cost.value_or(1) / evidence[0]->cost.value_or(1));
    };
    for (size_t i = 0; i < evidence.size(); ++i) {
      const double usual = -members_[0].predicted;
      local_.Add(members_[i].probe, std::clamp(log_cost(i) - members_[i].predicted,
                                               usual - kLargestLogError, usual + kLargestLogError));
    }
    // The fastest trials lead, but how fast they really are is the local model's to say.
    for (size_t i = 0; i < evidence.size() && leaders_.size() < kLeaders; ++i) {
      if (!search.Suits(members_[i].schedule, request)) continue;
      leaders_.push_back(i);
      local_.Update(members_[i].probe);
      best_ = std::min(best_, members_[i].mean());
    }
    if (leaders_.empty()) {
      best_ = 0;
      Offer(search.default_schedule(), Kind::kBred);
    }
  }

  void Exclude(const Schedule& schedule) { offered_.insert(FingerprintOf(schedule.ToString())); }

  void AddNeighboursOfBest() {
    if (leaders_.empty()) return;
    for (Schedule& neighbour : search_.space_.Neighbours(members_[leaders_[0]].schedule)) {
      Offer(std::move(neighbour), Kind::kNeighbour);
    }
  }

  void AddStrangers() {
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
    parents.insert(parents.end(), leaders_.begin(), leaders_.end());
    for (int i = 0; i < kChildrenPerGeneration && !parents.empty(); ++i) {
      const Member& parent = members_[parents[random_() % parents.size()]];
      Offer(search_.space_.Mutate(parent.schedule, random_), Kind::kBred);
    }
  }

  // Fills `proposals` up to the request, as far as there are members to fill it with.
  void TakeAny(std::vector<Schedule>& proposals) {
    Take([](const Member&) { return true; }, request_.finishing ? 1 : kScoutsDoubt, proposals);
  }
  void TakeNeighbours(std::vector<Schedule>& proposals) {
    Take([](const Member& m) { return m.kind == Kind::kNeighbour && m.gain >= kLeastGain; },
         /*scouts_doubt=*/1, proposals);
  }

 private:
  enum class Kind : uint8_t { kMeasured, kNeighbour, kBred, kTaken };
  struct Member {
    Schedule schedule;
    Kind kind;
    LocalModel::Probe probe;
    double predicted = 0;  // By the cost model.
    double gain = 0;

    double mean() const { return predicted + probe.error(); }
  };

  void Insert(Schedule schedule, Kind kind) {
    LocalModel::Probe probe(schedule, search_.space_.StageShares(schedule));
    members_.push_back({std::move(schedule), kind, std::move(probe)});
  }

  void Offer(Schedule schedule, Kind kind) {
    const Fingerprint print = FingerprintOf(schedule.ToString());
    if (search_.IsUntried(print) && offered_.insert(print).second &&
        search_.Suits(schedule, request_)) {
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
  std::vector<size_t> Ranking(double doubt = 1) {
    Predict();
    std::vector<size_t> ranking;
    for (size_t i = 0; i < members_.size(); ++i) {
      Member& member = members_[i];
      if (member.kind == Kind::kMeasured || member.kind == Kind::kTaken) continue;
      local_.Update(member.probe);
      member.gain = ExpectedImprovement(best_, member.mean(), doubt * member.probe.deviation());
      ranking.push_back(i);
    }
    std::ranges::stable_sort(ranking, std::greater(), [&](size_t i) { return members_[i].gain; });
    return ranking;
  }

  // Each one taken is treated as measured just as expected, so the next is unlike it.
  void Take(bool (*wanted)(const Member&), double scouts_doubt, std::vector<Schedule>& proposals) {
    while (std::ssize(proposals) < request_.count) {
      const bool scouts = (proposals.size() + 1) % kProposalsPerScout == 0;
      const std::vector<size_t> ranking = Ranking(scouts ? scouts_doubt : 1);
      const auto first =
          std::ranges::find_if(ranking, [&](size_t i) { return wanted(members_[i]); });
      if (first == ranking.end()) return;
      Member& member = members_[*first];
      member.kind = Kind::kTaken;
      local_.Add(member.probe, member.probe.error());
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
  std::vector<size_t> leaders_;  // The fastest measured members that suit the request.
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

void Search::AddSeed(Schedule foreign) { foreign_seeds_.push_back(std::move(foreign)); }

void Search::AdaptSeeds() {
  for (const Schedule& foreign : std::exchange(foreign_seeds_, {})) {
    std::optional<Schedule> seed = space_.Check(foreign).ok() ? foreign : space_.Adapt(foreign);
    if (seed && std::ranges::count(seeds_, *seed) == 0) seeds_.push_back(*std::move(seed));
  }
}

bool Search::IsUntried(Fingerprint schedule) const {
  return !serials_.contains(schedule) && !pending_.contains(schedule);
}

bool Search::Suits(const Schedule& schedule, const Request& request) const {
  return !request.weight_layout || space_.WeightLayout(schedule) == request.weight_layout;
}

std::vector<const Search::Observed*> Search::Evidence(size_t most) const {
  std::vector<const Observed*> evidence;
  for (const Observed& observed : observed_) {
    if (observed.cost) evidence.push_back(&observed);
  }
  std::ranges::stable_sort(evidence, {}, &Observed::cost);
  if (evidence.size() > most) {
    std::ranges::sort(std::span(evidence).subspan(most / 2), std::greater());
    evidence.resize(most);
  }
  return evidence;
}

// More is kept than is needed now, since one of the fastest may turn out to be slow.
void Search::ForgetStale() {
  if (observed_.size() < 3 * kMostEvidence / 2) return;
  std::vector<const Observed*> kept = Evidence(5 * kMostEvidence / 4);
  std::ranges::sort(kept);
  std::vector<Observed> rest;
  rest.reserve(kept.size());
  for (const Observed* observed : kept) rest.push_back(*observed);
  observed_ = std::move(rest);
}

std::vector<Schedule> Search::Choose(const Request& request, Random& random) const {
  std::vector<Schedule> proposals;
  for (const Schedule& seed : seeds_) {
    const Fingerprint print = FingerprintOf(seed.ToString());
    if (2 * std::ssize(proposals) < request.count && IsUntried(print) && Suits(seed, request)) {
      proposals.push_back(seed);
    }
  }

  Pool pool(*this, request, random);
  for (const Schedule& seed : proposals) pool.Exclude(seed);
  pool.AddNeighboursOfBest();
  if (request.finishing) pool.TakeNeighbours(proposals);
  if (std::ssize(proposals) == request.count) return proposals;

  pool.AddStrangers();
  for (int generation = 0; generation < kGenerations; ++generation) pool.Breed();
  pool.TakeAny(proposals);
  return proposals;
}

std::vector<Schedule> Search::Propose(const Request& request, Random& random) {
  if (unit_estimate_ == 0) unit_estimate_ = space_.Estimate(default_schedule());
  AdaptSeeds();
  std::erase_if(spares_, [&](const Schedule& spare) {
    return !IsUntried(FingerprintOf(spare.ToString())) || !Suits(spare, request);
  });
  const int demand = static_cast<int>(pending_.size()) + 2 * crowd_ * request.count;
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
  // It was more promising than any spare, and is to have its turn again.
  if (pending_.erase(FingerprintOf(schedule.ToString())) > 0) spares_.clear();
}

void Search::Observe(const Schedule& schedule, std::optional<double> cost) {
  if (unit_estimate_ == 0) unit_estimate_ = space_.Estimate(schedule);
  ForgetStale();
  const Fingerprint print = FingerprintOf(schedule.ToString());
  pending_.erase(print);
  const int serial = serials_.try_emplace(print, static_cast<int>(serials_.size())).first->second;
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
