// Jobs that rule implementations out, beside jobs and records that do not.
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

constexpr char kThreeByThree[] = R"(
  input X: f32[1, 64, 16, 16]
  const W: f32[64, 64, 3, 3]
  output Y[n, c, y, x]: f32[1, 64, 16, 16] =
    sum(k < 64, r < 3, s < 3, pad(X[n, k, y + r - 1, x + s - 1], 0) * W[c, k, r, s])
)";

bool IsWinograd(const std::string& schedule) {
  return ValueOf(ParseSchedule(schedule)).implementation.starts_with("winograd");
}

bool UsesWinograd(const v1::Lease& lease) {
  for (const v1::ModelRound::Model& model : lease.models().models()) {
    if (std::ranges::any_of(model.steps(), IsWinograd, &v1::ModelRound::Step::schedule))
      return true;
  }
  return !lease.has_models() &&
         (IsWinograd(lease.incumbent()) || std::ranges::any_of(lease.candidates(), IsWinograd));
}

class WithoutTest : public TunerTest {
 protected:
  WithoutTest() { restricted_.add_without("winograd"); }

  v1::JobSpec free_ = MakeJob(kThreeByThree, 20);
  v1::JobSpec restricted_ = free_;
};

TEST_F(WithoutTest, NoLeaseHasWhatIsRuledOutAndItsRecordsAreUnharmed) {
  Tune(free_);
  ASSERT_TRUE(std::ranges::any_of(leases_, UsesWinograd));
  const std::vector<v1::Record> before = Records(free_);
  leases_.clear();
  const v1::Job job = Tune(restricted_);
  EXPECT_EQ(job.trials(), 20);
  EXPECT_EQ(job.points_with_record(), job.points());
  EXPECT_TRUE(std::ranges::none_of(leases_, UsesWinograd));
  const std::vector<v1::Record> after = Records(free_);
  for (const v1::Record& record : before) {
    if (!IsWinograd(record.schedule())) continue;
    const auto kept = std::ranges::find(after, record.trial(), &v1::Record::trial);
    ASSERT_NE(kept, after.end());
    EXPECT_NEAR(kept->cost_us() / kept->default_cost_us(),
                record.cost_us() / record.default_cost_us(), 1e-9);
  }
}

TEST_F(WithoutTest, StaleRecordsOfWhatIsRuledOutStayForOtherBuilds) {
  Tune(free_);
  const std::vector<v1::Record> before = Records(free_);
  ASSERT_TRUE(std::ranges::any_of(before, IsWinograd, &v1::Record::schedule));
  MakeRecordsStale();
  worker_.slowdown = 3;
  Tune(restricted_);
  const std::vector<v1::Record> after = Records(free_);
  for (const v1::Record& record : before) {
    if (!IsWinograd(record.schedule())) continue;
    const auto kept = std::ranges::find(after, record.trial(), &v1::Record::trial);
    ASSERT_NE(kept, after.end());
    EXPECT_NEAR(kept->cost_us() / record.cost_us(), 3, 1e-6);
  }
}

TEST_F(WithoutTest, TwoJobsAtOnePointKeepToTheirOwnRulesAndToOneScale) {
  Submit(free_);
  const int64_t restricted = Submit(restricted_);
  // Each worker asks while the other's round is out.
  std::array<FakeWorker, 2> workers = {FakeWorker("a"), FakeWorker("b")};
  int restricted_leases = 0;
  for (bool busy = true; std::exchange(busy, false);) {
    const std::array<v1::LeaseResponse, 2> responses = {Ask(workers[0]), Ask(workers[1])};
    const v1::StatusResponse status = Status();
    for (int i = 0; i < 2; ++i) {
      if (!responses[i].has_lease()) continue;
      busy = true;
      if (status.workers(i).job() == restricted) {
        ++restricted_leases;
        EXPECT_FALSE(UsesWinograd(responses[i].lease()));
      }
      ASSERT_OK(Deliver(responses[i].lease()));
    }
  }
  EXPECT_GT(restricted_leases, 1);
  const std::vector<v1::Record> records = Records(free_);
  EXPECT_TRUE(std::ranges::any_of(records, IsWinograd, &v1::Record::schedule));
  for (const v1::Record& record : records) {
    EXPECT_NEAR(record.cost_us() / worker_.CostUs(record.key(), {}, record.schedule()), 1, 1e-6);
  }
}

TEST_F(WithoutTest, AnUnknownImplementationIsNamed) {
  free_.add_without("abacus");
  EXPECT_THAT(tuner_->Submit(free_), FailsWith("abacus"));
}

}  // namespace
}  // namespace whet
