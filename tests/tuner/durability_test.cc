// Restarts, draining, and disks that will not take more.
#include <filesystem>
#include <future>
#include <thread>

#include "tests/full_disk.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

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

TEST_F(TunerTest, ACommitWaitsForTheDisk) {
  constexpr int64_t kFull = 2;
  EXPECT_OK(tuner_->EditDatabase([&](Database& database) {
    EXPECT_EQ(ValueOf(database.sqlite().Integer("PRAGMA synchronous")), kFull);
    return absl::OkStatus();
  }));
}

TEST_F(TunerTest, TheStoredJobCountsEachTrialByTheTimeItIsAcknowledged) {
  const int64_t id = Submit(dense_);
  for (int round = 0; round < 5; ++round) {
    Work(1);
    EXPECT_EQ(ValueOf(ValueOf(DatabaseReader::Open(path_)).FindJob(id)).trials(), StoredTrials());
  }
}

TEST_F(TunerTest, ResultsFromBeforeARestartAreHarmless) {
  const int64_t id = Submit(dense_);
  Work(2);
  const v1::Lease unreported = Ask(worker_).lease();
  const int64_t rounds = Query("SELECT count(*) FROM rounds");
  Restart();
  ASSERT_TRUE(Ask(worker_).has_lease());
  EXPECT_FALSE(ValueOf(Deliver(leases_[1])));
  EXPECT_FALSE(ValueOf(Deliver(unreported)));
  EXPECT_EQ(Query("SELECT count(*) FROM rounds"), rounds);
  Work();
  EXPECT_EQ(JobNow(id).trials(), 33);
  EXPECT_EQ(StoredTrials(), 33);
}

TEST_F(TunerTest, StatusAndRenewalsDoNotWaitForTheWriterAndResultsThatDoAreAllStored) {
  const int64_t id = Submit(dense_);
  Work(1);
  std::vector<v1::Results> results;
  for (int i = 0; i < 4; ++i) {
    results.push_back(worker_.Measure(Ask(FakeWorker(Cat("w", i))).lease()));
  }
  std::promise<void> writing;
  std::promise<void> finish;
  std::jthread writer([&] {
    EXPECT_OK(tuner_->EditDatabase([&](Database&) {
      writing.set_value();
      finish.get_future().wait();
      return absl::OkStatus();
    }));
  });
  writing.get_future().wait();
  EXPECT_TRUE(tuner_->RenewLease(results[0].lease()));
  std::vector<std::jthread> reporters;
  reporters.reserve(results.size());
  for (const v1::Results& each : results) {
    reporters.emplace_back([&] { EXPECT_TRUE(ValueOf(tuner_->Report(each))); });
  }
  while (std::ranges::any_of(Status().workers(), [](const auto& w) { return w.job() != 0; })) {
    std::this_thread::yield();
  }
  EXPECT_EQ(JobNow(id).trials(), 1);
  finish.set_value();
  reporters.clear();
  EXPECT_EQ(StoredTrials(), 33);
  EXPECT_EQ(ValueOf(ValueOf(DatabaseReader::Open(path_)).FindJob(id)).trials(), 33);
  EXPECT_EQ(JobNow(id).trials(), 33);
}

TEST_F(TunerTest, DrainingGrantsNothingButStillStoresResults) {
  const int64_t id = Submit(TimedJob(5));
  const v1::Lease lease = Ask(worker_).lease();
  tuner_->Drain(absl::ZeroDuration());
  EXPECT_THAT(tuner_->TakeLease(FakeWorker("other").description(), absl::Minutes(1)),
              FailsWith("stopping"));
  now_ += absl::Seconds(9);
  EXPECT_EQ(JobNow(id).state(), v1::Job::RUNNING);
  EXPECT_TRUE(ValueOf(Deliver(lease)));
  tuner_->Drain(absl::InfiniteDuration());
  Restart();
  EXPECT_EQ(JobNow(id).trials(), 1);
  EXPECT_EQ(JobNow(id).elapsed_ms(), 0);
}

TEST_F(TunerTest, AFullDiskPausesTuningUntilThereIsRoom) {
  const int64_t id = Submit(TimedJob(10));
  Work(2);
  const int64_t trials = StoredTrials();
  const v1::Lease lease = Ask(worker_).lease();
  {
    const FullDisk full;
    EXPECT_THAT(Deliver(lease), FailsWith("disk is full"));
    now_ += absl::Hours(1);
    EXPECT_FALSE(Ask(worker_).has_lease());
    EXPECT_THAT(Status().paused(), HasSubstr("disk is full"));
    EXPECT_THAT(JobNow(id).message(), HasSubstr("disk is full"));
    EXPECT_EQ(JobNow(id).trials(), trials);
    EXPECT_EQ(JobNow(id).elapsed_ms(), 2000);
    EXPECT_EQ(Status().totals().trials(), trials);
    EXPECT_FALSE(Records(dense_).empty());
    EXPECT_THAT(tuner_->Submit(dense_), FailsWith("disk is full"));
  }
  now_ += absl::Seconds(1);
  Work();
  EXPECT_EQ(Status().paused(), "");
  EXPECT_EQ(JobNow(id).state(), v1::Job::DONE);
  EXPECT_GT(JobNow(id).trials(), trials);
  EXPECT_EQ(JobNow(id).trials(), StoredTrials());
  EXPECT_EQ(Submit(dense_), id + 1);
}

TEST_F(TunerTest, TuningStaysPausedWhileThereIsRoomForOnlyALittle) {
  Submit(dense_);
  const v1::Lease lease = Ask(worker_).lease();
  {
    const FullDisk full;
    EXPECT_THAT(Deliver(lease), FailsWith("disk is full"));
  }
  const FullDisk nearly(std::filesystem::file_size(path_ + "-wal") + 50'000);
  now_ += absl::Seconds(1);
  EXPECT_THAT(Status().paused(), HasSubstr("disk is full"));
}

TEST_F(TunerTest, NothingIsAcknowledgedIntoAFileThatHasBeenMovedAway) {
  const int64_t id = Submit(dense_);
  const v1::Lease lease = Ask(worker_).lease();
  std::filesystem::rename(path_, folder_ / "elsewhere");
  EXPECT_THAT(Deliver(lease), FailsWith("deleted, moved or replaced"));
  EXPECT_THAT(Status().paused(), HasSubstr("deleted, moved or replaced"));
  std::filesystem::rename(folder_ / "elsewhere", path_);
  now_ += absl::Seconds(1);
  Work();
  EXPECT_EQ(JobNow(id).trials(), 33);
}

TEST_F(TunerTest, TheEndOfAJobIsNotAnnouncedBeforeItIsStored) {
  const int64_t id = Submit(dense_);
  {
    const FullDisk full;
    EXPECT_THAT(tuner_->Cancel(id), FailsWith("disk is full"));
    EXPECT_EQ(JobNow(id).state(), v1::Job::QUEUED);
  }
  now_ += absl::Seconds(1);
  EXPECT_FALSE(Ask(worker_).has_lease());
  Restart();
  EXPECT_EQ(JobNow(id).state(), v1::Job::CANCELLED);
}

TEST_F(TunerTest, AJobThatCannotBeLoadedForLackOfSpaceWaitsForIt) {
  const int64_t id = Submit(dense_);
  {
    const FullDisk full;
    EXPECT_FALSE(Ask(worker_).has_lease());
    EXPECT_THAT(JobNow(id).message(), HasSubstr("disk is full"));
  }
  now_ += absl::Seconds(1);
  Work();
  EXPECT_EQ(JobNow(id).trials(), 33);
}

TEST_F(TunerTest, OnAFullDiskAPrivateJobFailsAndSaysWhy) {
  Restart(/*durable=*/false);
  const int64_t id = Submit(dense_);
  const v1::Lease lease = Ask(worker_).lease();
  const FullDisk full;
  EXPECT_THAT(Deliver(lease), FailsWith("disk is full"));
  EXPECT_EQ(JobNow(id).state(), v1::Job::FAILED);
  EXPECT_THAT(JobNow(id).message(), HasSubstr("disk is full"));
  EXPECT_EQ(JobNow(id).trials(), 0);
}

}  // namespace
}  // namespace whet
