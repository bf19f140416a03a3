// What a job measures, and what it makes of the results.
#include <cmath>

#include "compiler/ir/text/text.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

using ::testing::HasSubstr;
using Measurement = v1::Measurement;

// A large layer, the same again, and a small one.
constexpr char kThreeLayers[] = R"(
  input X: f32[96, 512]
  const A: f32[512, 512]
  const B: f32[512, 512]
  const C: f32[48, 512]
  output P[m, n]: f32[96, 512] = sum(k < 512, X[m, k] * A[n, k])
  output Q[m, n]: f32[96, 512] = sum(k < 512, P[m, k] * B[n, k])
  output R[m, n]: f32[96, 48] = sum(k < 512, Q[m, k] * C[n, k])
)";

TEST_F(TunerTest, SpendsExactlyItsTrialsAndRecordsTheTrueCost) {
  const v1::Job job = Tune(dense_);
  EXPECT_EQ(job.state(), v1::Job::DONE);
  EXPECT_EQ(job.trials(), 33);
  EXPECT_EQ(Query("SELECT count(DISTINCT schedule) FROM trials"), 33);
  const v1::Record best = BestRecord(dense_);
  EXPECT_LT(best.cost_us(), 0.9 * best.default_cost_us());
  EXPECT_NEAR(best.cost_us() / worker_.CostUs(best.key(), {}, best.schedule()), 1, 1e-9);
  EXPECT_DOUBLE_EQ(job.best_us(), best.cost_us());
}

TEST_F(TunerTest, AMachineThatSlowsDownChangesNoCost) {
  Submit(dense_);
  Work(3);
  worker_.slowdown = 3;
  Work(2);
  worker_.slowdown = 1;
  Work();
  const v1::Record best = BestRecord(dense_);
  EXPECT_NEAR(best.cost_us() / worker_.CostUs(best.key(), {}, best.schedule()), 1, 1e-9);
}

TEST_F(TunerTest, AFastButWrongKernelNeverBecomesARecord) {
  // It passes screening, where only some of the output is checked.
  worker_.tamper = [](const v1::Lease& lease, const std::string& schedule, Measurement& measured) {
    if (schedule == lease.incumbent()) return;
    measured.set_samples_us(0, measured.incumbent_samples_us(0) / 10);
    if (lease.confirm()) measured.set_outcome(Measurement::WRONG_RESULT);
  };
  EXPECT_EQ(Tune(dense_).state(), v1::Job::DONE);
  EXPECT_GT(Query("SELECT count(*) FROM trials WHERE outcome = 'WRONG_RESULT'"), 0);
  ASSERT_EQ(Records(dense_).size(), 1);
  EXPECT_EQ(BestRecord(dense_).schedule(), leases_[0].incumbent());
}

TEST_F(TunerTest, ALuckyFirstTimingMakesNoRecord) {
  worker_.tamper = [](const v1::Lease& lease, const std::string& schedule, Measurement& measured) {
    if (schedule == lease.incumbent()) return;
    measured.set_samples_us(0, measured.incumbent_samples_us(0) * (lease.confirm() ? 1.1 : 0.5));
  };
  Tune(dense_);
  EXPECT_EQ(BestRecord(dense_).schedule(), leases_[0].incumbent());
}

TEST_F(TunerTest, AWinWithinTheNoiseMakesNoRecord) {
  worker_.tamper = [](const v1::Lease& lease, const std::string& schedule, Measurement& measured) {
    if (schedule == lease.incumbent()) return;
    const double incumbent_us = measured.incumbent_samples_us(0);
    measured.clear_samples_us();
    measured.clear_incumbent_samples_us();
    for (const double ratio : {0.8, 0.9, 0.98, 1.1, 1.2}) {
      measured.add_samples_us(ratio * incumbent_us);
      measured.add_incumbent_samples_us(incumbent_us);
    }
  };
  Tune(dense_);
  EXPECT_GT(Query("SELECT count(*) FROM confirmed"), 1);
  EXPECT_EQ(BestRecord(dense_).schedule(), leases_[0].incumbent());
}

TEST_F(TunerTest, FailuresAreStoredAndDoNotEndTheJob) {
  int count = 0;
  worker_.tamper = [&](const v1::Lease& lease, const std::string& schedule, Measurement& measured) {
    if (schedule == lease.incumbent()) return;
    measured.set_outcome(static_cast<Measurement::Outcome>(Measurement::BUILD_ERROR + count++ % 4));
  };
  const v1::Job job = Tune(dense_);
  EXPECT_EQ(job.state(), v1::Job::DONE);
  EXPECT_EQ(job.failed_trials(), 32);
  EXPECT_EQ(Query("SELECT count(DISTINCT outcome) FROM trials"), 5);
}

TEST_F(TunerTest, AnotherScheduleReplacesADefaultThatFails) {
  worker_.tamper = [&](const v1::Lease&, const std::string& schedule, Measurement& measured) {
    if (schedule == leases_[0].incumbent()) measured.set_outcome(Measurement::CRASH);
  };
  EXPECT_EQ(Tune(dense_).state(), v1::Job::DONE);
  EXPECT_NE(BestRecord(dense_).schedule(), leases_[0].incumbent());
  EXPECT_EQ(BestRecord(dense_).default_cost_us(), 0);
}

TEST_F(TunerTest, AJobWhereNothingWorksFailsAndSaysWhy) {
  worker_.tamper = [](const v1::Lease&, const std::string&, Measurement& measured) {
    measured.set_outcome(Measurement::BUILD_ERROR);
    measured.set_message("no such instruction");
  };
  const v1::Job job = Tune(dense_);
  EXPECT_EQ(job.state(), v1::Job::FAILED);
  EXPECT_THAT(job.message(), HasSubstr("no such instruction"));
}

TEST_F(TunerTest, NonsenseFromAWorkerIsNoTrial) {
  const std::vector<double> times = {0, -1, NAN, INFINITY};
  size_t count = 0;
  worker_.tamper = [&](const v1::Lease& lease, const std::string& schedule, Measurement& measured) {
    if (schedule != lease.incumbent()) measured.set_samples_us(0, times[count++ % times.size()]);
  };
  const v1::Job job = Tune(dense_);
  EXPECT_TRUE(HasEnded(job));
  EXPECT_EQ(job.trials(), 1);
}

TEST_F(TunerTest, EveryWorkloadGetsARecordFirstAndTheHeavyOneMostOfTheRest) {
  const v1::Job job = Tune(MakeJob(kThreeLayers, 66));
  EXPECT_EQ(job.points(), 2);
  EXPECT_TRUE(leases_[0].confirm() && leases_[1].confirm());
  EXPECT_NE(leases_[0].workload(), leases_[1].workload());
  const auto heavy = std::ranges::count(leases_, leases_[0].workload(), &v1::Lease::workload);
  EXPECT_GT(heavy, 2 * (std::ssize(leases_) - heavy));
}

TEST_F(TunerTest, SaysSoWhenTimeRunsOutBeforeEveryWorkloadHasARecord) {
  v1::JobSpec spec = MakeJob(kThreeLayers, 0);
  spec.set_time_limit_ms(900);
  const v1::Job job = Tune(spec);
  EXPECT_EQ(job.state(), v1::Job::DONE);
  EXPECT_THAT(job.message(), HasSubstr("time ran out before 1 of 2"));
}

TEST_F(TunerTest, AJobWhoseTimeIsSpentStillGetsOneRoundAndTheShortestAtThat) {
  v1::JobSpec spec = MakeJob(kThreeLayers, 0);
  spec.set_time_limit_ms(1);
  const int64_t id = Submit(spec);
  const v1::Lease lease = Ask(worker_).lease();
  EXPECT_THAT(lease.workload(), HasSubstr("48"));
  now_ += absl::Seconds(1);
  EXPECT_EQ(JobNow(id).state(), v1::Job::RUNNING);
  EXPECT_TRUE(ValueOf(Deliver(lease)));
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
  EXPECT_EQ(JobNow(id).trials(), 1);
  EXPECT_EQ(JobNow(id).elapsed_ms(), 1000);
}

TEST_F(TunerTest, AJobSearchesForADefaultOnlyWhereItMeasures) {
  const ParsedJob parsed = ValueOf(ParseJob(MakeJob(kThreeLayers, 10)));
  Tune(MakeJob(kThreeLayers, 1));
  tuner_.reset();
  const std::unique_ptr<Database> database = ValueOf(Database::Open(path_));
  DatabaseReader reader = ValueOf(DatabaseReader::Open(path_));
  PointPool pool(*database, reader);
  std::vector<std::shared_ptr<Point>> points;
  const auto open = [&](const ParsedJob& of, std::span<const int> positions) {
    std::vector<std::shared_ptr<Point>> opened = ValueOf(pool.Open(of, positions));
    points.insert(points.end(), opened.begin(), opened.end());
    return opened;
  };
  const auto defaults_found = [&] {
    return std::ranges::count_if(points,
                                 [](const auto& p) { return p->search().has_found_default(); });
  };
  JobState state({});
  state.summary().set_trial_limit(10);
  state.On(JobEvent::kLoadStarted);
  const std::unique_ptr<Job> job = ValueOf(Job::Make(state, parsed, {}, open, 0));
  state.On(JobEvent::kLoaded);
  EXPECT_EQ(points.size(), 2);
  EXPECT_EQ(defaults_found(), 0);
  EXPECT_TRUE(job->Next(now_, worker_.description()).has_value());
  EXPECT_EQ(defaults_found(), 1);
}

TEST_F(TunerTest, ASecondRunGoesOnFromTheStoredTrials) {
  Tune(dense_);
  const v1::Record first = BestRecord(dense_);
  leases_.clear();
  Restart();
  EXPECT_EQ(Tune(dense_).trials(), 33);
  EXPECT_EQ(leases_[0].incumbent(), first.schedule());
  EXPECT_EQ(Query("SELECT count(DISTINCT schedule) FROM trials"), 66);
  EXPECT_LE(BestRecord(dense_).cost_us(), first.cost_us() * (1 + 1e-9));
}

TEST_F(TunerTest, ALongJobForgetsItsLosersButTriesNoneOfThemAgain) {
  const v1::Job job = Tune(MakeJob(kDense, 450));
  EXPECT_EQ(job.trials(), 450);
  EXPECT_EQ(StoredTrials(), 450);
  EXPECT_EQ(Query("SELECT count(*) FROM trials JOIN rounds ON rounds.id = round "
                  "WHERE NOT confirm AND NOT is_incumbent"),
            449);
}

TEST_F(TunerTest, AStaleRecordIsMeasuredAgain) {
  Tune(dense_);
  const std::string winner = BestRecord(dense_).schedule();
  MakeRecordsStale();
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion - 1);
  // The shortest job must not put the default in its place.
  Tune(MakeJob(kDense, 1));
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion);
  EXPECT_EQ(BestRecord(dense_).schedule(), winner);
}

TEST_F(TunerTest, AStaleRecordOutlastsAFirstRoundThatHadNoTimeForIt) {
  Tune(dense_);
  const std::string winner = BestRecord(dense_).schedule();
  MakeRecordsStale();
  worker_.slowdown = 0.1;
  const int64_t id = Submit(dense_);
  v1::Results results = worker_.Measure(Ask(worker_).lease());
  results.clear_candidates();
  ASSERT_TRUE(ValueOf(tuner_->Report(results)));
  ASSERT_OK(tuner_->Cancel(id));
  EXPECT_EQ(BestRecord(dense_).schedule(), winner);
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion - 1);

  Restart();
  Tune(MakeJob(kDense, 1));
  EXPECT_EQ(Query("SELECT count(*) FROM rivals WHERE NOT timed"), 0);
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion);
}

TEST_F(TunerTest, ARecordSeedsTheSearchOnAnotherTargetButIsNoRecordThere) {
  Tune(dense_);
  const v1::Record found = BestRecord(dense_);
  const Target narrower = ValueOf(ParseTarget("x86-64-v3"));
  dense_.set_target(narrower.ToString());
  EXPECT_EQ(JobNow(Submit(dense_)).points_with_record(), 0);
  Work(1);
  const Space space(ValueOf(ParseProgram(found.key())), {}, narrower);
  const v1::Lease lease = Ask(worker_).lease();
  ASSERT_GT(lease.candidates_size(), 0);
  for (const std::string& candidate : lease.candidates()) {
    EXPECT_OK(space.Check(ValueOf(ParseSchedule(candidate))));
  }
}

v1::JobSpec JobOverRows(int64_t trials) {
  v1::JobSpec spec = MakeJob(R"(
    input X: f32[M, 256]
    const W: f32[384, 256]
    output Y[m, n]: f32[M, 384] = sum(k < 256, X[m, k] * W[n, k])
  )",
                             trials);
  (*spec.mutable_dimensions())["M"].set_lowest(1);
  (*spec.mutable_dimensions())["M"].set_highest(128);
  return spec;
}

TEST_F(TunerTest, ATypicalSizeGetsMostOfTheTrialsThoughItIsSmall) {
  v1::JobSpec spec = JobOverRows(120);
  (*spec.mutable_dimensions())["M"].add_typical(8);
  Tune(spec);
  EXPECT_GT(Query("SELECT count(DISTINCT schedule) FROM trials JOIN rounds ON rounds.id = round "
                  "JOIN points ON points.id = point WHERE sizes LIKE '%=8'"),
            60);
}

TEST_F(TunerTest, SizesShareALayoutAndTimeEachOthersWinners) {
  const v1::JobSpec spec = JobOverRows(160);
  const v1::Job job = Tune(spec);
  ASSERT_GT(job.points(), 2);
  EXPECT_EQ(job.points_with_record(), job.points());

  std::map<int64_t, std::vector<v1::Record>> by_size;  // Each cheapest first.
  for (const v1::Record& record : Records(spec)) {
    by_size[record.sizes().begin()->second].push_back(record);
  }
  const v1::Lease& last = leases_.back();
  const std::string layout =
      Space(ValueOf(ParseProgram(last.workload())), {last.sizes().begin(), last.sizes().end()},
            ValueOf(ParseTarget(last.target())))
          .WeightLayout(ValueOf(ParseSchedule(last.incumbent())));
  const std::vector<v1::Record>* previous = nullptr;
  for (auto& [size, records] : by_size) {
    std::erase_if(records, [&](const v1::Record& r) { return r.weight_layout() != layout; });
    ASSERT_FALSE(records.empty()) << size;
    if (previous != nullptr) {
      EXPECT_EQ(std::ranges::count(records, (*previous)[0].schedule(), &v1::Record::schedule), 1);
      EXPECT_EQ(std::ranges::count(*previous, records[0].schedule(), &v1::Record::schedule), 1);
    }
    previous = &records;
  }
}

}  // namespace
}  // namespace whet
