// A queue under pressure: equal submissions, stranded jobs, and more jobs than slots.
#include <set>

#include "tests/full_disk.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr char kDoubling[] = "input X: f32[64]\noutput Y[i]: f32[64] = X[i] * 2";

class QueueTest : public TunerTest {
 protected:
  static v1::JobSpec ForAnotherCpu(uint64_t seed) {
    v1::JobSpec spec = MakeJob(kDoubling, 1);
    spec.set_target(ValueOf(ParseTarget("aarch64")).ToString());
    spec.set_seed(seed);
    return spec;
  }

  // No two share a workload.
  std::vector<int64_t> SubmitDistinct(int count, v1::JobSpec spec) {
    std::vector<int64_t> ids;
    for (int rows = 1; rows <= count; ++rows) {
      spec.set_graph(Cat("input X: f32[", rows, ", 64]\nconst W: f32[48, 64]\noutput Y[m, n]: f32[",
                         rows, ", 48] = sum(k < 64, X[m, k] * W[n, k])"));
      ids.push_back(Submit(spec));
    }
    return ids;
  }

  int64_t LoadedJobs() {
    return std::ranges::count_if(Status().jobs(), [](const v1::Job& job) {
      return !HasEnded(job) && job.phase() != "stored";
    });
  }

  std::vector<int64_t> Cancel(const v1::JobFilter& filter) {
    const v1::JobList cancelled = ValueOf(tuner_->Cancel(filter));
    std::vector<int64_t> ids;
    for (const v1::Job& job : cancelled.jobs()) {
      EXPECT_EQ(job.state(), v1::Job::CANCELLED);
      ids.push_back(job.id());
    }
    return ids;
  }
};

TEST(JobStateTest, TheSummaryFollowsThePhase) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  JobState state({});
  for (const JobEvent event : {JobEvent::kLoadStarted, JobEvent::kLoaded}) state.On(event);
  EXPECT_EQ(state.summary().state(), v1::Job::QUEUED);
  for (const JobEvent event : {JobEvent::kFirstRequest, JobEvent::kProbingDue}) state.On(event);
  EXPECT_EQ(state.summary().state(), v1::Job::RUNNING);
  EXPECT_EQ(state.summary().phase(), "probing");
  for (const JobEvent event : {JobEvent::kProbed, JobEvent::kRoundOut}) state.On(event);
  EXPECT_DEATH(state.On(JobEvent::kUnloaded), "in phase");
  for (const JobEvent event : {JobEvent::kRoundBack, JobEvent::kUnloaded}) state.On(event);
  EXPECT_EQ(state.summary().state(), v1::Job::QUEUED);
  state.End(v1::Job::EXPIRED, "why");
  EXPECT_EQ(state.summary().phase(), "");
  EXPECT_DEATH(state.On(JobEvent::kLoadStarted), "in phase");
}

TEST_F(QueueTest, AJobGoesThroughItsPhasesInOrder) {
  const int64_t id = Submit(MakeJob(R"(
    input X: f32[32, 64]
    const A: f32[48, 64]
    const B: f32[16, 48]
    output P[m, n]: f32[32, 48] = sum(k < 64, X[m, k] * A[n, k])
    output Q[m, n]: f32[32, 16] = sum(k < 48, P[m, k] * B[n, k]))",
                                    40));
  std::vector<std::string> phases = {JobNow(id).phase()};
  for (v1::LeaseResponse response; (response = Ask(worker_)).has_lease();) {
    if (JobNow(id).phase() != phases.back()) phases.push_back(JobNow(id).phase());
    ASSERT_OK(Deliver(response.lease()));
  }
  EXPECT_THAT(phases, ElementsAre("stored", "covering", "tuning", "finals"));
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
}

TEST_F(QueueTest, EqualSubmissionsAreOneJobUntilItEnds) {
  v1::JobSpec spec = TimedJob(5);
  spec.set_spent_ms(200);
  const int64_t id = Submit(spec);
  EXPECT_EQ(JobNow(id).time_limit_ms(), 4800);
  spec.set_spent_ms(300);
  EXPECT_EQ(Submit(spec), id);
  Work(1);
  Restart();
  EXPECT_EQ(Submit(spec), id);
  EXPECT_EQ(JobNow(id).merged(), 2);
  Work();
  EXPECT_NE(Submit(spec), id);
}

TEST_F(QueueTest, SubmissionsThatDifferAreNotMerged) {
  std::set<int64_t> ids = {Submit(dense_)};
  const auto is_new = [&](const auto& change) {
    v1::JobSpec spec = dense_;
    change(spec);
    return ids.insert(Submit(spec)).second;
  };
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.set_seed(1); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.set_priority(1); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.set_trial_limit(34); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.set_time_limit_ms(1000); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.set_graph(kDoubling); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.add_without("winograd"); }));
  EXPECT_TRUE(is_new([](v1::JobSpec& s) { s.add_backends("blas"); }));
  EXPECT_FALSE(is_new([](v1::JobSpec& s) { s.set_name("a copy"); }));
}

TEST_F(QueueTest, ASharedJobGoesOnUntilItsLastSubmitterWithdraws) {
  const int64_t id = Submit(dense_);
  Submit(dense_);
  EXPECT_EQ(ValueOf(tuner_->Withdraw(id)).state(), v1::Job::QUEUED);
  Restart();
  EXPECT_EQ(ValueOf(tuner_->Withdraw(id)).state(), v1::Job::CANCELLED);
}

TEST_F(QueueTest, AJobThatABuildHasJoinedOutlastsItsSubmittersWithdrawal) {
  const int64_t id = Submit(dense_);
  dense_.set_unless_queued(true);
  dense_.set_priority(-1);
  EXPECT_EQ(Submit(dense_), id);
  Restart();
  EXPECT_EQ(ValueOf(tuner_->Withdraw(id)).state(), v1::Job::QUEUED);
}

TEST_F(QueueTest, AThousandJobsForAnAbsentCpuShutNobodyElseOut) {
  ASSERT_OK(tuner_->EditDatabase(
      [](Database& database) { return database.sqlite().Script("PRAGMA synchronous = OFF"); }));
  for (int seed = 0; seed < kMostJobsWithSameNeeds; ++seed) Submit(ForAnotherCpu(seed));
  EXPECT_THAT(tuner_->Submit(ForAnotherCpu(kMostJobsWithSameNeeds)),
              FailsWith("cancel --stranded"));
  EXPECT_EQ(Tune(dense_).trials(), 33);
  EXPECT_EQ(LoadedJobs(), 0);

  const int64_t other = Submit(dense_);
  v1::JobFilter filter;
  filter.set_stranded(true);
  EXPECT_EQ(Cancel(filter).size(), kMostJobsWithSameNeeds);
  EXPECT_EQ(Query("SELECT id FROM jobs WHERE NOT ended"), other);
}

TEST_F(QueueTest, JobsAreCancelledByNumberTargetAndName) {
  const std::vector<int64_t> ids = SubmitDistinct(3, dense_);
  const int64_t foreign = Submit(ForAnotherCpu(0));
  dense_.set_name("named");
  const int64_t named = Submit(dense_);
  v1::JobFilter filter;
  for (const int64_t id : {ids[0], named + 1}) filter.add_ids(id);
  EXPECT_THAT(tuner_->Cancel(filter), FailsWith(Cat("no job ", named + 1)));
  EXPECT_FALSE(HasEnded(JobNow(ids[0])));
  filter.set_ids(1, ids[2]);
  EXPECT_THAT(Cancel(filter), ElementsAre(ids[0], ids[2]));
  filter.Clear();
  filter.set_target(ForAnotherCpu(0).target());
  EXPECT_THAT(Cancel(filter), ElementsAre(foreign));
  filter.Clear();
  filter.set_name("named");
  EXPECT_THAT(Cancel(filter), ElementsAre(named));
  EXPECT_THAT(Cancel({}), ElementsAre(ids[1]));
}

TEST_F(QueueTest, CancellingStrandedJobsAfterARestartGivesWorkersTimeToReconnect) {
  const int64_t old = Submit(ForAnotherCpu(0));
  now_ += absl::Minutes(1);
  const int64_t healthy = Submit(dense_);
  Work(1);
  Restart();
  v1::JobFilter filter;
  filter.set_stranded(true);
  EXPECT_THAT(Cancel(filter), ElementsAre(old));
  now_ += absl::Minutes(1);
  EXPECT_THAT(Cancel(filter), ElementsAre(healthy));
}

TEST_F(QueueTest, CancellingManyOnAFullDiskSaysThatNoneIsStored) {
  SubmitDistinct(2, dense_);
  const FullDisk full;
  EXPECT_THAT(tuner_->Cancel(v1::JobFilter()), FailsWith("each of 2 jobs"));
}

TEST_F(QueueTest, AStrandedJobExpiresAndTheDaemonsDowntimeDoesNotCount) {
  const int64_t id = Submit(ForAnotherCpu(0));
  now_ += kStrandedExpiry - absl::Hours(1);
  tuner_.reset();
  now_ += 10 * kStrandedExpiry;
  Restart();
  EXPECT_EQ(JobNow(id).state(), v1::Job::QUEUED);
  now_ += absl::Hours(1);
  EXPECT_EQ(JobNow(id).state(), v1::Job::EXPIRED);
  EXPECT_THAT(JobNow(id).message(), HasSubstr("waited 72h for a worker with"));
  EXPECT_EQ(Query("SELECT count(*) FROM job_specs"), 0);
}

TEST_F(QueueTest, TheTimeThatAJobIsStrandedIsStoredWhileItWaits) {
  const int64_t id = Submit(dense_);
  const auto stored = [&] {
    Status();
    return ValueOf(ValueOf(DatabaseReader::Open(path_)).FindJob(id)).stranded_ms();
  };
  now_ += absl::Hours(1);
  EXPECT_EQ(stored(), 3'600'000);
  now_ += absl::Minutes(1);
  ASSERT_TRUE(Ask(worker_).has_lease());
  EXPECT_EQ(stored(), 0);
}

TEST_F(QueueTest, APollFromASuitableWorkerPostponesTheExpiry) {
  const int64_t id = Submit(dense_);
  now_ += kStrandedExpiry - absl::Hours(1);
  Work(2);
  now_ += kStrandedExpiry - absl::Hours(1);
  EXPECT_EQ(JobNow(id).state(), v1::Job::RUNNING);
  now_ += absl::Hours(1);
  EXPECT_EQ(JobNow(id).state(), v1::Job::EXPIRED);
  EXPECT_FALSE(Records(dense_).empty());
}

TEST_F(QueueTest, ARestartLoadsAJobOnlyWhenItsTurnComes) {
  const std::vector<int64_t> ids = SubmitDistinct(3, MakeJob("", 9));
  Work(3);
  Restart();
  EXPECT_EQ(LoadedJobs(), 0);
  EXPECT_EQ(JobNow(ids[2]).trials(), 1);
  Work(1);
  EXPECT_EQ(LoadedJobs(), 1);
  Work();
  for (const int64_t id : ids) EXPECT_EQ(JobNow(id).trials(), 9);
}

TEST_F(QueueTest, AJobOfTheFirstReleaseRunsUnderItsOwnKeyVersion) {
  dense_.set_key_version(1);
  v1::Job summary;
  summary.set_state(v1::Job::RUNNING);
  summary.set_target(dense_.target());
  summary.set_trial_limit(3);
  summary.add_backends("llvm");
  int64_t id = 0;
  ASSERT_OK(tuner_->EditDatabase([&](Database& database) {
    id = ValueOf(database.AddJob(&dense_, summary));
    return absl::OkStatus();
  }));
  Restart();
  Work();
  EXPECT_EQ(JobNow(id).trials(), 3);
  EXPECT_EQ(Query("SELECT max(key_version) FROM workloads"), 1);
}

TEST_F(QueueTest, AStoredJobThatCannotBeLoadedFailsAndTheNextGoesOn) {
  const std::vector<int64_t> ids = SubmitDistinct(2, MakeJob("", 1));
  ASSERT_OK(tuner_->EditDatabase([&](Database& database) {
    return database.sqlite().Run(
        "UPDATE job_specs SET spec = ? WHERE job = ?",
        {Sqlite::Blob{MakeJob("nonsense", 1).SerializeAsString()}, ids[0]});
  }));
  Work();
  EXPECT_EQ(JobNow(ids[0]).state(), v1::Job::FAILED);
  EXPECT_THAT(JobNow(ids[0]).message(), HasSubstr("cannot be loaded"));
  EXPECT_EQ(JobNow(ids[1]).state(), v1::Job::DONE);
}

TEST_F(QueueTest, NoMoreJobsAreLoadedThanThereAreSlotsAndAllGetDone) {
  Ask(worker_);
  const std::vector<int64_t> ids = SubmitDistinct(2 * kFewestSlots + 1, MakeJob("", 1));
  EXPECT_EQ(JobNow(ids.back()).message(), "waiting for its turn");
  for (size_t lease = 0; lease < ids.size(); ++lease) {
    EXPECT_LE(LoadedJobs(), kFewestSlots);
    Work(1);
  }
  Work();
  for (const int64_t id : ids) EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
}

TEST_F(QueueTest, AnUrgentJobTakesASlotAtOnce) {
  const std::vector<int64_t> ids = SubmitDistinct(kFewestSlots, TimedJob(3600));
  Work(kFewestSlots);
  dense_.set_priority(1);
  const int64_t urgent = Submit(dense_);
  Work(1);
  EXPECT_EQ(JobNow(urgent).trials(), 1);
  EXPECT_EQ(LoadedJobs(), kFewestSlots);
  const v1::Job displaced = JobNow(ids.back());
  EXPECT_EQ(displaced.phase(), "stored");
  EXPECT_EQ(displaced.trials(), 1);
  ASSERT_OK(tuner_->Cancel(urgent));
  Work(kFewestSlots);
  EXPECT_GT(JobNow(ids.back()).trials(), 1);
}

TEST_F(QueueTest, LongJobsGiveUpTheirSlotsToOneThatWaits) {
  SubmitDistinct(kFewestSlots, TimedJob(3600));
  const int64_t last = Submit(dense_);
  Work(kFewestSlots);
  EXPECT_EQ(JobNow(last).trials(), 0);
  const v1::Lease lease = Ask(worker_).lease();
  now_ += kTimeSlice;
  ASSERT_TRUE(ValueOf(Deliver(lease)));
  Work(1);
  EXPECT_EQ(JobNow(last).trials(), 1);
  EXPECT_EQ(LoadedJobs(), kFewestSlots);
}

}  // namespace
}  // namespace whet
