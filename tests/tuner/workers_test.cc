// Workers that come, go, fall silent and slow down.
#include <cmath>
#include <set>

#include "compiler/ir/text/text.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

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

TEST(WaitingWorkersTest, OneBreedingServesSeveralBatchesOnlyWhileWorkersQueue) {
  const Space space(ValueOf(ParseProgram(kDense)), {}, ValueOf(ParseTarget("x86-64-v4")));
  // A breeding draws random numbers, and handing out what was bred before does not.
  const auto breedings = [&](int waiting_workers) {
    Search search(space, std::make_shared<CostModel>(), 0);
    search.SetWaitingWorkers(waiting_workers);
    Random random(waiting_workers);
    std::set<std::string> proposed;
    int count = 0;
    for (int batch = 0; batch < 6; ++batch) {
      const Random before = random;
      for (const Schedule& schedule : search.Propose({.count = 8}, random)) {
        proposed.insert(schedule.ToString());
        search.Observe(schedule, SyntheticCostUs(space, schedule));
      }
      count += random == before ? 0 : 1;
    }
    EXPECT_EQ(proposed.size(), 48);
    return count;
  };
  EXPECT_EQ(breedings(0), 6);
  EXPECT_EQ(breedings(1), 2);
  EXPECT_EQ(breedings(200), 1);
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

TEST_F(TunerTest, RefusesAWorkerWithAnotherCodeGenerator) {
  v1::Worker old = worker_.description();
  old.set_generator_version(kGeneratorVersion - 1);
  EXPECT_THAT(tuner_->TakeLease(old, absl::ZeroDuration()), FailsWith("same Whet"));
}

TEST_F(TunerTest, LostWorkersDoNotCountAgainstTheScheduleThatTheyHeld) {
  const int64_t id = Submit(dense_);
  const std::string untuned = Ask(worker_).lease().incumbent();
  for (int i = 0; i < 10; ++i) {
    if (i % 2 == 0) tuner_->RemoveWorker(i == 0 ? "fake" : Cat("w", i - 1));
    if (i % 2 == 1) now_ += absl::Minutes(1);
    ASSERT_EQ(Ask(FakeWorker(Cat("w", i))).lease().incumbent(), untuned);
  }
  tuner_->RemoveWorker("w9");
  EXPECT_EQ(Status().workers_size(), 0);
  Work();
  EXPECT_EQ(JobNow(id).trials(), 33);
  EXPECT_EQ(JobNow(id).failed_trials(), 0);
  EXPECT_EQ(Status().totals().lost_leases(), 11);
}

TEST_F(TunerTest, AWorkerThatCannotMeasureFailsAJobOnlyIfNoOtherIsLeft) {
  const FakeWorker small("small");
  const auto fail = [&] {
    v1::Results results;
    results.set_lease(Ask(small).lease().id());
    results.set_error("out of memory");
    ASSERT_OK(tuner_->Report(results));
  };
  Ask(worker_);
  const int64_t id = Submit(dense_);
  fail();
  EXPECT_FALSE(Ask(small).has_lease());
  Work(1);
  EXPECT_EQ(JobNow(id).trials(), 1);
  ASSERT_OK(tuner_->Cancel(id));

  const int64_t other = Submit(MakeJob("input X: f32[64]\noutput Y[i]: f32[64] = X[i] * 2", 9));
  fail();
  tuner_->RemoveWorker(worker_.description().name());
  fail();
  fail();
  EXPECT_FALSE(Ask(small).has_lease());
  EXPECT_EQ(JobNow(other).state(), v1::Job::FAILED);
  EXPECT_THAT(JobNow(other).message(), HasSubstr("out of memory"));
}

TEST_F(TunerTest, AskingAgainGivesUpALease) {
  Submit(dense_);
  const v1::Lease first = Ask(worker_).lease();
  const v1::Lease second = Ask(worker_).lease();
  EXPECT_FALSE(ValueOf(Deliver(first)));
  EXPECT_TRUE(ValueOf(Deliver(second)));
}

TEST_F(TunerTest, ACallFromACutConnectionDoesNotUndoTheWorkersNextOne) {
  Fleet fleet([this] { return now_; }, absl::Seconds(10), /*sets_aside=*/true);
  const Fleet::Poll stale = ValueOf(fleet.BeginPoll(worker_.description(), 0));
  const Fleet::Poll fresh = ValueOf(fleet.BeginPoll(worker_.description(), 0));
  EXPECT_FALSE(fleet.IsCurrent(stale));
  fleet.AbandonPoll(stale);
  now_ += absl::Hours(1);
  EXPECT_FALSE(fleet.TakeLosses().workers_lost_at.has_value());
  EXPECT_TRUE(fleet.IsCurrent(fresh));
}

TEST_F(TunerTest, AWorkerThatHasHungUpGetsNoLease) {
  Submit(dense_);
  EXPECT_THAT(tuner_->TakeLease(worker_.description(), absl::Minutes(1), 0, [] { return true; }),
              FailsWith("has gone"));
  EXPECT_EQ(Status().workers_size(), 0);
  EXPECT_EQ(Status().totals().leases(), 0);
}

TEST_F(TunerTest, AJobWithALibraryWaitsForAWorkerThatHasIt) {
  dense_.add_backends("llvm");
  dense_.add_backends("blas");
  const int64_t id = Submit(dense_);
  EXPECT_FALSE(Ask(worker_).has_lease());
  EXPECT_THAT(JobNow(id).message(), HasSubstr("has the library for blas"));
  v1::Worker equipped = worker_.description();
  (*equipped.mutable_libraries())["blas"] = "0.3";
  EXPECT_TRUE(ValueOf(tuner_->TakeLease(equipped, absl::ZeroDuration())).has_lease());
  EXPECT_EQ(JobNow(id).message(), "");
}

TEST_F(TunerTest, CountsTrialsLeasesAndWhereAWorkersTimeGoes) {
  const int64_t id = Submit(dense_);
  Work(2);
  now_ += absl::Milliseconds(30);
  const v1::Lease lease = Ask(worker_).lease();
  EXPECT_EQ(Status().workers(0).job(), id);
  now_ += absl::Seconds(3);
  EXPECT_TRUE(ValueOf(Deliver(lease)));
  EXPECT_FALSE(ValueOf(Deliver(lease)));
  const v1::StatusResponse status = Status();
  EXPECT_EQ(status.workers(0).measuring_ms(), 5000);
  EXPECT_EQ(status.workers(0).waiting_ms(), 30);
  EXPECT_EQ(status.workers(0).trials(), JobNow(id).trials());
  EXPECT_EQ(status.totals().trials(), JobNow(id).trials());
  EXPECT_EQ(status.totals().leases(), 3);
  EXPECT_EQ(status.totals().refused_results(), 1);
}

TEST_F(TunerTest, RefusesWorkersAndResultsThatAreOutOfBounds) {
  const auto join = [&](const auto& change) {
    v1::Worker description = worker_.description();
    change(description);
    return tuner_->TakeLease(description, absl::ZeroDuration());
  };
  EXPECT_THAT(join([](v1::Worker& w) { w.clear_name(); }), FailsWith("needs a name"));
  EXPECT_THAT(join([](v1::Worker& w) { w.set_name("two\nlines"); }), FailsWith("printable"));
  EXPECT_THAT(join([](v1::Worker& w) { w.set_name(std::string(600, 'x')); }), FailsWith("up to"));
  EXPECT_THAT(join([](v1::Worker& w) { w.set_machine("host"); }), FailsWith("spell out"));
  EXPECT_THAT(join([](v1::Worker& w) { w.set_machine("vax"); }), FailsWith("vax"));
  EXPECT_EQ(Status().workers_size(), 0);

  Submit(dense_);
  v1::Results results = worker_.Measure(Ask(worker_).lease());
  v1::Results huge = results;
  huge.mutable_incumbent()->mutable_samples_us()->Resize(20'000, 1);
  EXPECT_THAT(tuner_->Report(huge), FailsWith("up to"));
  results.set_calibration_us(NAN);
  results.mutable_incumbent()->set_build_ms(INFINITY);
  *results.add_candidates() = results.incumbent();
  EXPECT_TRUE(ValueOf(tuner_->Report(results)));
  EXPECT_EQ(Query("SELECT count(*) FROM trials"), 1);
  EXPECT_TRUE(std::isfinite(BestRecord(dense_).cost_us()));
}

class ThrottlingTest : public TunerTest {
 protected:
  int64_t Throttle() {
    const int64_t id = Submit(TimedJob(3600));
    Work(6);
    worker_.slowdown = 2;
    Work(5);
    return id;
  }
};

TEST_F(ThrottlingTest, AWorkerIsSetAsideUntilItsCalibrationRecovers) {
  const int64_t id = Throttle();
  EXPECT_EQ(leases_.size(), 10);
  EXPECT_THAT(Ask(worker_).set_aside(), HasSubstr("2.0 times as long"));
  EXPECT_THAT(Status().workers(0).set_aside(), HasSubstr("throttled"));
  now_ += absl::Seconds(5);
  EXPECT_THAT(JobNow(id).message(), HasSubstr("set aside"));
  EXPECT_EQ(JobNow(id).elapsed_ms(), 10'000);
  worker_.slowdown = 1.1;
  EXPECT_TRUE(Ask(worker_).has_lease());
  EXPECT_EQ(Status().workers(0).set_aside(), "");
}

TEST_F(ThrottlingTest, PassingNoiseSetsNobodyAside) {
  Submit(TimedJob(3600));
  Work(6);
  for (const double slowdown : {3.0, 3.0, 3.0, 1.0, 1.4, 1.4, 1.4, 1.4, 1.4}) {
    worker_.slowdown = slowdown;
    Work(1);
  }
  EXPECT_EQ(leases_.size(), 15);
}

TEST_F(ThrottlingTest, ALoneWorkerThatStaysSlowIsSoonTakenBackForGood) {
  Throttle();
  int seconds = 0;
  for (; !Ask(worker_).has_lease() && seconds < 100; ++seconds) now_ += absl::Seconds(1);
  EXPECT_EQ(seconds, 15);
  Work(12);
  EXPECT_EQ(leases_.size(), 22);
}

TEST_F(ThrottlingTest, WithAnotherInItsGroupASlowWorkerWaitsLonger) {
  Throttle();
  const FakeWorker healthy("healthy");
  const uint64_t lease = Ask(healthy).lease().id();
  int seconds = 0;
  for (; !Ask(worker_).has_lease() && seconds < 1000; seconds += 5) {
    now_ += absl::Seconds(5);
    ASSERT_TRUE(tuner_->RenewLease(lease));
  }
  EXPECT_EQ(seconds, 300);
}

TEST_F(ThrottlingTest, ThePrivateWorkerOfATuneIsNeverSetAside) {
  Restart(/*durable=*/false);
  Throttle();
  EXPECT_EQ(leases_.size(), 11);
}

}  // namespace
}  // namespace whet
