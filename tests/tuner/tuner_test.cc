#include "tuner/tuner.h"

#include <cmath>

#include "compiler/ir/text.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tests/tuner/fake_worker.h"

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

class TunerTest : public testing::Test {
 protected:
  TunerTest() { Restart(); }

  void Restart(bool durable = true) {
    tuner_.reset();
    tuner_ = ValueOf(Tuner::Start(ValueOf(Database::Open(path_)),
                                  {.durable_jobs = durable, .clock = [this] { return now_; }}));
  }

  int64_t Submit(const v1::JobSpec& spec) { return ValueOf(tuner_->Submit(spec)).id(); }
  v1::Job JobNow(int64_t id) { return ValueOf(tuner_->Await(id, absl::ZeroDuration())); }

  v1::LeaseResponse Ask(const FakeWorker& worker) {
    return ValueOf(tuner_->TakeLease(worker.description(), absl::ZeroDuration()));
  }

  // Serves leases, each taking a second, until there are none or `most` have been served.
  void Work(int most = 1000) {
    for (int i = 0; i < most; ++i) {
      const v1::LeaseResponse response = Ask(worker_);
      if (!response.has_lease()) return;
      leases_.push_back(response.lease());
      now_ += absl::Seconds(1);
      ASSERT_TRUE(ValueOf(tuner_->Report(worker_.Measure(response.lease()))));
    }
  }

  v1::Job Tune(const v1::JobSpec& spec) {
    const int64_t id = Submit(spec);
    Work();
    return JobNow(id);
  }

  std::vector<v1::Record> Records(const v1::JobSpec& spec) {
    const v1::LookupResponse response = ValueOf(
        ValueOf(DatabaseReader::Open(path_)).Lookup(ValueOf(OutlineJob(spec)).request));
    return {response.records().begin(), response.records().end()};
  }

  v1::Record BestRecord(const v1::JobSpec& spec) {
    const std::vector<v1::Record> records = Records(spec);
    WHET_CHECK(!records.empty());
    return std::ranges::min(records, {}, &v1::Record::cost_us);
  }

  int64_t Query(const std::string& sql) {
    return ValueOf(ValueOf(Sqlite::Open(path_, Sqlite::Mode::kRead))->Integer(sql));
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "records.db";
  absl::Time now_;
  std::unique_ptr<Tuner> tuner_;
  FakeWorker worker_;
  std::vector<v1::Lease> leases_;
  v1::JobSpec dense_ = MakeJob(kDense, 33);
};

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

TEST_F(TunerTest, AnotherScheduleStandsInForADefaultThatFails) {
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

TEST_F(TunerTest, TimeRunsFromTheFirstLeaseToTheLimit) {
  v1::JobSpec spec = MakeJob(kDense, 0);
  spec.set_time_limit_ms(8000);
  const int64_t id = Submit(spec);
  now_ += absl::Hours(1);
  Work();
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
  EXPECT_THAT(JobNow(id).elapsed_ms(), testing::AllOf(testing::Ge(7000), testing::Le(8000)));
  EXPECT_LE(leases_.size(), 8);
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

TEST_F(TunerTest, AStaleRecordIsMeasuredAgain) {
  Tune(dense_);
  const std::string winner = BestRecord(dense_).schedule();
  tuner_.reset();
  ASSERT_OK(ValueOf(Sqlite::Open(path_, Sqlite::Mode::kWrite))
                ->Script("UPDATE points SET generator_version = generator_version - 1"));
  Restart();
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion - 1);
  Tune(MakeJob(kDense, 2));
  EXPECT_EQ(BestRecord(dense_).generator_version(), kGeneratorVersion);
  EXPECT_EQ(BestRecord(dense_).schedule(), winner);
}

TEST_F(TunerTest, ADaemonsJobGoesOnAfterARestart) {
  const int64_t id = Submit(dense_);
  Work(2);
  Restart(/*durable=*/false);
  EXPECT_FALSE(Ask(worker_).has_lease());
  Restart();
  Work();
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
  EXPECT_EQ(Query("SELECT count(DISTINCT schedule) FROM trials"), 33);
}

TEST_F(TunerTest, APrivateJobEndsWithItsTuner) {
  Restart(/*durable=*/false);
  const int64_t id = Submit(dense_);
  Restart();
  EXPECT_EQ(JobNow(id).state(), v1::Job::CANCELLED);
}

TEST_F(TunerTest, AnExpiredLeaseGoesToAnotherWorkerAndItsLateResultIsIgnored) {
  Submit(dense_);
  FakeWorker slow("slow");
  const v1::Lease lost = Ask(slow).lease();
  now_ += absl::Seconds(8);
  EXPECT_TRUE(tuner_->RenewLease(lost.id()));
  now_ += absl::Seconds(8);
  EXPECT_FALSE(Ask(worker_).has_lease());
  now_ += absl::Seconds(8);
  const v1::Lease again = Ask(worker_).lease();
  EXPECT_EQ(again.incumbent(), lost.incumbent());
  EXPECT_FALSE(tuner_->RenewLease(lost.id()));
  EXPECT_FALSE(ValueOf(tuner_->Report(slow.Measure(lost))));
  EXPECT_TRUE(ValueOf(tuner_->Report(worker_.Measure(again))));
  EXPECT_FALSE(ValueOf(tuner_->Report(worker_.Measure(again))));
  EXPECT_EQ(Query("SELECT count(*) FROM trials"), 1);
}

TEST_F(TunerTest, TwoWorkersGetDifferentCandidatesOfOneWorkload) {
  Submit(dense_);
  Work(1);
  const v1::Lease first = Ask(worker_).lease();
  const v1::Lease second = Ask(FakeWorker("second")).lease();
  ASSERT_GT(second.candidates_size(), 0);
  for (const std::string& candidate : second.candidates()) {
    EXPECT_EQ(std::ranges::count(first.candidates(), candidate), 0);
  }
}

TEST_F(TunerTest, WorkGoesOnlyToAMachineThatCanRunIt) {
  Target target = ValueOf(ParseTarget("x86-64-v4", 2));
  target.cpu = "intel-6-106";
  dense_.set_target(target.ToString());
  const int64_t id = Submit(dense_);
  const auto machine = [&](const auto& change) {
    Target changed = target;
    change(changed);
    return FakeWorker("worker", changed.ToString());
  };
  EXPECT_FALSE(Ask(machine([](Target& t) { t.threads = 1; })).has_lease());
  EXPECT_FALSE(Ask(machine([](Target& t) { t.cpu = "amd-26-2"; })).has_lease());
  EXPECT_FALSE(Ask(machine([](Target& t) {
                 t.features = ValueOf(ParseTarget("x86-64-v3")).features;
               })).has_lease());
  EXPECT_FALSE(Ask(FakeWorker("worker", "aarch64", 8)).has_lease());
  EXPECT_EQ(JobNow(id).state(), v1::Job::QUEUED);
  EXPECT_THAT(JobNow(id).message(), HasSubstr("waiting for a worker with 2 cores"));
  EXPECT_TRUE(Ask(machine([](Target& t) { t.threads = 4; })).has_lease());
}

TEST_F(TunerTest, ARecordSeedsTheSearchOnAnotherTargetButDoesNotStandThere) {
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

TEST_F(TunerTest, RefusesAWorkerWithAnotherCodeGenerator) {
  v1::Worker old = worker_.description();
  old.set_generator_version(kGeneratorVersion - 1);
  EXPECT_THAT(tuner_->TakeLease(old, absl::ZeroDuration()), FailsWith("same Whet"));
}

TEST_F(TunerTest, HigherPriorityGoesFirstAndEqualsTakeTurnsOnSharedTrials) {
  const int64_t first = Submit(dense_);
  const int64_t second = Submit(dense_);
  dense_.set_priority(1);
  const int64_t urgent = Submit(dense_);
  Work(4);
  EXPECT_GT(JobNow(urgent).trials(), 0);
  EXPECT_EQ(JobNow(first).trials() + JobNow(second).trials(), 0);
  ASSERT_OK(tuner_->Cancel(urgent));
  Work(2);
  EXPECT_EQ(JobNow(first).state(), v1::Job::RUNNING);
  EXPECT_EQ(JobNow(second).state(), v1::Job::RUNNING);
  Work();
  EXPECT_EQ(Query("SELECT count(DISTINCT schedule) FROM trials"), JobNow(urgent).trials() + 66);
}

TEST_F(TunerTest, CancellingKeepsWhatWasFoundAndCallsOffTheLease) {
  const int64_t id = Submit(dense_);
  Work(3);
  const v1::Lease lease = Ask(worker_).lease();
  EXPECT_EQ(ValueOf(tuner_->Cancel(id)).state(), v1::Job::CANCELLED);
  EXPECT_FALSE(tuner_->RenewLease(lease.id()));
  EXPECT_FALSE(Records(dense_).empty());
  EXPECT_THAT(tuner_->Cancel(id + 1), FailsWith("no job"));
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

TEST_F(TunerTest, RefusesBadJobs) {
  const auto submit = [&](const auto& change) {
    v1::JobSpec spec = dense_;
    change(spec);
    return tuner_->Submit(spec);
  };
  EXPECT_THAT(submit([](v1::JobSpec& s) { s.set_graph("nonsense"); }), FailsWith("job's graph"));
  EXPECT_THAT(submit([](v1::JobSpec& s) { s.set_target("vax"); }), FailsWith("vax"));
  EXPECT_THAT(submit([](v1::JobSpec& s) { s.set_trial_limit(0); }), FailsWith("needs a limit"));
  EXPECT_THAT(submit([](v1::JobSpec& s) { s.set_key_version(0); }), FailsWith("same Whet"));
  EXPECT_THAT(submit([](v1::JobSpec& s) {
                s.set_graph("input X: f32[N]\noutput Y[i]: f32[N] = X[i] * 2");
              }),
              FailsWith("N has no range"));
  EXPECT_THAT(submit([](v1::JobSpec& s) {
                s.set_graph("input X: f32[4]\noutput Y[i]: f32[4] = X[i + 1]");
              }),
              FailsWith("job's graph"));
  EXPECT_EQ(ValueOf(tuner_->GetStatus()).jobs_size(), 0);
}

}  // namespace
}  // namespace whet
