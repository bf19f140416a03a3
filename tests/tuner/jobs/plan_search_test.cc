// A whole job over a network, with made-up times that favour one layout or another.
#include <numeric>

#include "database/planning/stored.h"
#include "database/reader.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tests/tuner/fake_worker.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

constexpr int kChainLength = 8;

// No two layers are alike.
std::string ConvolutionChain() {
  std::string text = "input T0: f32[1, 32, 12, 12]\n";
  for (int i = 0; i < kChainLength; ++i) {
    const int in = 32 + 16 * i;
    text += Cat("const W", i, ": f32[", in + 16, ", ", in, ", 2, 2]\n",
                i + 1 == kChainLength ? "output" : "let", " T", i + 1, "[n, c, y, x]: f32[1, ",
                in + 16, ", 12, 12] = max(sum(k < ", in, ", r < 2, s < 2, pad(T", i,
                "[n, k, y + r, x + s], 0) * W", i, "[c, k, r, s]), 0)\n");
  }
  return text;
}

class PlanSearch : public testing::Test {
 protected:
  using Slowness = std::function<double(const std::string& layout)>;

  // Of a workload alone, and inside the model.
  void Tune(const Slowness& alone, const Slowness& inside, bool with_finals = true) {
    absl::Time now;
    const std::unique_ptr<Tuner> tuner =
        ValueOf(Tuner::Start(ValueOf(Database::Open(path_)), {.clock = [&] { return now; }}));
    const int64_t id = ValueOf(tuner->Submit(spec_)).id();
    const FakeWorker worker;
    while (!HasEnded(ValueOf(tuner->Await(id, absl::ZeroDuration())))) {
      const v1::LeaseResponse response =
          ValueOf(tuner->TakeLease(worker.description(), absl::ZeroDuration()));
      if (!response.has_lease()) continue;
      const v1::Lease& lease = response.lease();
      v1::Results results;
      if (!lease.has_models()) {
        results = MeasureSchedules(lease, alone);
      } else if (with_finals) {
        results = MeasureModels(lease, inside);
      }
      results.set_lease(lease.id());
      now += lease_time_;
      ASSERT_OK(tuner->Report(results));
      if (--leases_until_interrupt_ == 0) ASSERT_OK(tuner->Withdraw(id, /*after_finals=*/true));
    }
    ended_ = ValueOf(tuner->Await(id, absl::ZeroDuration()));
  }

  double TimeUs(const std::string& key, const Slowness& slowness) const {
    const Workload& workload = *std::ranges::find(alternatives_.workloads, key, &Workload::key);
    if (workload.label.starts_with("convert")) return 2;
    return CountOperations(workload.program, {}) / 1e5 * slowness(workload.layout);
  }

  v1::Results MeasureSchedules(const v1::Lease& lease, const Slowness& slowness) {
    measured_.insert(lease.workload());
    defaults_.try_emplace(lease.workload(), lease.incumbent());
    const double us = TimeUs(lease.workload(), slowness);
    v1::Results results;
    v1::Measurement& incumbent = *results.mutable_incumbent();
    incumbent.set_outcome(v1::Measurement::OK);
    incumbent.set_fully_checked(true);
    incumbent.add_samples_us(us);
    for (int i = 0; i < lease.candidates_size(); ++i) {
      v1::Measurement& candidate = *results.add_candidates() = incumbent;
      const bool is_default = lease.candidates(i) == defaults_.at(lease.workload());
      candidate.set_samples_us(0, is_default ? us / candidate_ratio_ : us * candidate_ratio_);
      candidate.add_incumbent_samples_us(us);
    }
    return results;
  }

  v1::Results MeasureModels(const v1::Lease& lease, const Slowness& slowness) const {
    v1::Results results;
    for (const v1::ModelRound::Model& model : lease.models().models()) {
      v1::Measurement& timed =
          results.has_incumbent() ? *results.add_candidates() : *results.mutable_incumbent();
      timed.set_outcome(v1::Measurement::OK);
      for (const v1::ModelRound::Step& step : model.steps()) {
        const std::string& key = lease.models().workloads(step.workload());
        const double ratio = step.schedule() == defaults_.at(key) ? 1 : tuned_ratio_inside_(key);
        timed.add_step_us(TimeUs(key, slowness) * ratio);
      }
      const double us = std::reduce(timed.step_us().begin(), timed.step_us().end());
      for (const double noise : {1.0, 1 / model_noise_, model_noise_}) {
        timed.add_samples_us(us * noise);
        timed.add_incumbent_samples_us(results.incumbent().samples_us(0));
      }
    }
    return results;
  }

  v1::LookupResponse Stored() const {
    return ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(parsed_.request));
  }
  GraphPlan Planned() const {
    return PlanGraph(alternatives_, parsed_.target, EvidenceOf(Stored()));
  }
  int64_t LayersIn(const std::string& layout) const {
    return std::ranges::count(Planned().partition.workloads, layout, &Workload::layout);
  }

  // The keys of the workloads that the plan does not leave at their default schedules.
  std::set<std::string> TunedLayers() const {
    const GraphPlan planned = Planned();
    std::set<std::string> keys;
    for (size_t i = 0; i < planned.plan.workloads.size(); ++i) {
      const std::string& key = planned.partition.workloads[i].key;
      if (planned.plan.workloads[i].variants[0].schedule.ToString() != defaults_.at(key)) {
        keys.insert(key);
      }
    }
    return keys;
  }

  static Slowness Favouring(const std::string& best, double others) {
    return [=](const std::string& layout) { return layout == best ? 1 : others; };
  }

  TemporaryFolder folder_;
  const std::string path_ = folder_ / "records.db";
  v1::JobSpec spec_ = MakeJob(ConvolutionChain(), 160);
  const ParsedJob parsed_ = ValueOf(ParseJob(spec_));
  const Alternatives& alternatives_ = parsed_.alternatives;
  std::set<std::string> measured_;
  std::map<std::string, std::string> defaults_;  // Schedules, by key.
  double candidate_ratio_ = 1.1;
  absl::Duration lease_time_;
  int leases_until_interrupt_ = -1;
  v1::Job ended_;
  // By key: the time inside the model of any other schedule, over the default's.
  std::function<double(const std::string&)> tuned_ratio_inside_ = [](const auto&) { return 1; };
  double model_noise_ = 1;  // The factor by which samples of whole models scatter.
};

TEST_F(PlanSearch, ALayoutThatWinsSpreadsOverTheModel) {
  Tune(Favouring("blocked", 1.4), Favouring("blocked", 1.4));
  EXPECT_EQ(LayersIn("blocked"), kChainLength);
  EXPECT_TRUE(Planned().is_stored);
  const v1::Plan plan = Stored().plan();
  EXPECT_NEAR(plan.predicted_us() / plan.measured_us(), 1, 1e-6);
  ASSERT_GE(plan.rivals_size(), 1);
  EXPECT_EQ(plan.rivals(0).name(), "untuned");
  EXPECT_GT(plan.rivals(0).ratio(), 1.3);
}

TEST_F(PlanSearch, LayoutsThatLoseAreDroppedAfterAFewProbes) {
  Tune(Favouring("last", 2), Favouring("last", 2));
  EXPECT_EQ(LayersIn("last"), kChainLength);
  const auto converts = [&](const std::string& key) { return key.find("sum(") == key.npos; };
  std::erase_if(measured_, converts);
  EXPECT_GE(alternatives_.workloads.size(), 7 * kChainLength);
  EXPECT_LE(measured_.size(), kChainLength + 10);
}

TEST_F(PlanSearch, TheWholeModelOverrulesTheSumOfItsParts) {
  Tune(Favouring("blocked", 1.3), Favouring("last", 1.3));
  EXPECT_EQ(LayersIn("blocked"), 0);
  EXPECT_TRUE(Planned().is_stored);
}

TEST_F(PlanSearch, NoiseDoesNotHandTheFinalsToTheDefault) {
  model_noise_ = 2;
  Tune(Favouring("blocked", 1.4), Favouring("blocked", 1.4));
  EXPECT_EQ(LayersIn("blocked"), kChainLength);
  EXPECT_TRUE(Planned().is_stored);
}

TEST_F(PlanSearch, SchedulesThatWinOnlyAloneLeaveTheModelUntuned) {
  candidate_ratio_ = 0.9;
  tuned_ratio_inside_ = [](const auto&) { return 1.2; };
  Tune(Favouring("last", 1), Favouring("last", 1));
  EXPECT_TRUE(Planned().is_stored);
  EXPECT_EQ(Stored().plan().name(), "untuned");
  EXPECT_THAT(TunedLayers(), testing::IsEmpty());
}

TEST_F(PlanSearch, EachLayerKeepsTheScheduleThatIsFasterInsideTheModel) {
  const auto gains = [](const std::string& key) { return key.find("[160, 144") != key.npos; };
  candidate_ratio_ = 0.9;
  tuned_ratio_inside_ = [&](const std::string& key) { return gains(key) ? 0.5 : 1.2; };
  Tune(Favouring("last", 1), Favouring("last", 1));
  EXPECT_TRUE(Planned().is_stored);
  EXPECT_THAT(TunedLayers(), testing::ElementsAre(testing::Truly(gains)));
}

TEST_F(PlanSearch, TheUntunedModelHasTheLastWordInAShortJob) {
  candidate_ratio_ = 0.9;
  tuned_ratio_inside_ = [](const auto&) { return 1.2; };
  spec_.set_time_limit_ms(1000);
  lease_time_ = absl::Milliseconds(15);
  Tune(Favouring("last", 1), Favouring("last", 1));
  EXPECT_GT(ended_.trials(), kChainLength + 8);
  EXPECT_TRUE(Planned().is_stored);
  EXPECT_THAT(TunedLayers(), testing::IsEmpty());
}

TEST_F(PlanSearch, TheUntunedModelHasTheLastWordInAnInterruptedJob) {
  candidate_ratio_ = 0.9;
  tuned_ratio_inside_ = [](const auto&) { return 1.2; };
  leases_until_interrupt_ = 20;
  Tune(Favouring("last", 1), Favouring("last", 1));
  EXPECT_EQ(ended_.state(), v1::Job::CANCELLED);
  EXPECT_LT(ended_.trials(), 100);
  EXPECT_TRUE(Planned().is_stored);
  EXPECT_THAT(TunedLayers(), testing::IsEmpty());
}

TEST_F(PlanSearch, AStoredPlanStandsUntilAnotherIsTimedBesideIt) {
  const Slowness slowness = Favouring("last", 2);
  Tune(slowness, slowness);
  candidate_ratio_ = 0.9;
  Tune(slowness, slowness, /*with_finals=*/false);
  EXPECT_TRUE(Planned().is_stored);
  EXPECT_THAT(TunedLayers(), testing::IsEmpty());
}

}  // namespace
}  // namespace whet
