// Jobs in the queue: their turns, their clocks, and the points that they share.
#include "database/admin/import.h"
#include "tests/tuner/tuner_fixture.h"
#include "tuner/service/admin_rules.h"
#include "tuner/service/rival_jobs.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

TEST_F(TunerTest, HigherPriorityGoesFirstAndEqualsTakeTurnsOnSharedTrials) {
  const int64_t first = Submit(dense_);
  dense_.set_seed(1);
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

TEST_F(TunerTest, EqualPrioritiesAlternate) {
  const int64_t first = Submit(dense_);
  const int64_t second = Submit(MakeJob(R"(
    input X: f32[64, 128]
    const W: f32[96, 128]
    output Y[m, n]: f32[64, 96] = sum(k < 128, X[m, k] * W[n, k])
  )",
                                        33));
  for (int turn = 0; turn < 6; ++turn) {
    const v1::Lease lease = Ask(worker_).lease();
    EXPECT_EQ(Status().workers(0).job(), turn % 2 == 0 ? first : second);
    ASSERT_TRUE(ValueOf(Deliver(lease)));
  }
}

TEST_F(TunerTest, AJobsClockStopsFromWhenTheLastWorkerWasHeard) {
  const int64_t id = Submit(TimedJob(20));
  Work(3);
  ASSERT_TRUE(Ask(worker_).has_lease());
  now_ += absl::Hours(1);
  EXPECT_EQ(JobNow(id).elapsed_ms(), 3000);
  EXPECT_THAT(JobNow(id).message(), HasSubstr("waiting for a worker"));
  Work(2);
  tuner_->RemoveWorker(worker_.description().name());
  now_ += absl::Hours(1);
  EXPECT_EQ(JobNow(id).state(), v1::Job::RUNNING);
  EXPECT_EQ(JobNow(id).elapsed_ms(), 5000);
}

TEST_F(TunerTest, TheClockOfAJobThatIsOutrankedStops) {
  const int64_t id = Submit(TimedJob(5));
  Work(2);
  v1::JobSpec urgent = TimedJob(3600);
  urgent.set_priority(1);
  const int64_t other = Submit(urgent);
  Work(6);
  EXPECT_EQ(JobNow(id).elapsed_ms(), 2000);
  ASSERT_OK(tuner_->Cancel(other));
  Work();
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
  EXPECT_GT(JobNow(id).elapsed_ms(), 2000);
}

TEST_F(TunerTest, UnlessQueuedAnswersWithTheSameJobUntilThatEnds) {
  dense_.set_unless_queued(true);
  const int64_t id = Submit(dense_);
  Restart();
  v1::JobSpec again = dense_;
  again.set_trial_limit(5);
  EXPECT_EQ(Submit(again), id);
  again.set_priority(1);
  ASSERT_OK(tuner_->Cancel(Submit(again)));
  EXPECT_EQ(JobNow(id).state(), v1::Job::QUEUED);
  again.set_priority(0);
  again.set_target(ValueOf(ParseTarget("x86-64-v3")).ToString());
  EXPECT_NE(Submit(again), id);
  ASSERT_OK(tuner_->Cancel(id));
  EXPECT_NE(Submit(dense_), id);
}

class ImportingTest : public TunerTest {
 protected:
  // Leaves a well-tuned file elsewhere, and this tuner with an empty one.
  ImportingTest() {
    Tune(dense_);
    winner_ = BestRecord(dense_).schedule();
    other_ = std::exchange(path_, folder_ / "second.db");
    Restart();
    leases_.clear();
  }

  v1::ImportResponse Import() {
    return ValueOf(ImportDatabase(other_, CompilerRules(),
                                  [&](const auto& edit) { return tuner_->EditDatabase(edit); }));
  }

  std::string other_;
  std::string winner_;
};

TEST_F(ImportingTest, AWaitingJobStartsFromTheImportedRecords) {
  Ask(worker_);  // So that the job is loaded at once.
  Submit(dense_);
  EXPECT_GT(Import().added(), 0);
  EXPECT_EQ(Ask(worker_).lease().incumbent(), winner_);
}

TEST_F(ImportingTest, RecordsThatComeDuringTheFirstRoundAreNotLost) {
  Submit(MakeJob(kDense, 1));
  const v1::Lease first = Ask(worker_).lease();
  EXPECT_GT(Import().added(), 0);
  ASSERT_TRUE(ValueOf(Deliver(first)));
  Work();
  EXPECT_EQ(BestRecord(dense_).schedule(), winner_);
}

TEST_F(ImportingTest, AJobThatTimesRivalsSurvivesARestartAndTheBetterRecordWins) {
  Tune(MakeJob(kDense, 1));
  EXPECT_GT(Import().rivals(), 0);
  const std::vector<int64_t> ids = ValueOf(QueueRivalJobs(*tuner_, /*replace=*/true));
  ASSERT_EQ(ids.size(), 1);
  Restart();
  EXPECT_EQ(JobNow(ids[0]).state(), v1::Job::QUEUED);
  Work();
  EXPECT_EQ(JobNow(ids[0]).state(), v1::Job::DONE);
  EXPECT_EQ(BestRecord(dense_).schedule(), winner_);
}

}  // namespace
}  // namespace whet
