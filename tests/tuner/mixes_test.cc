// Jobs for the sizes that processes have run.
#include <gmock/gmock.h>

#include <map>

#include "database/planning/size_mix.h"
#include "proto/mix.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

// From seconds by the number of rows.
v1::Mix MixOfRows(const std::map<int64_t, double>& seconds) {
  v1::Mix mix;
  for (const auto& [rows, share] : seconds) {
    v1::Mix::Point& point = *mix.add_points();
    (*point.mutable_dimensions())["M"] = (*point.mutable_symbols())["M"] = rows;
    point.set_share(share);
    point.set_run_us(static_cast<double>(rows));
  }
  return mix;
}

// The largest share first.
std::vector<int64_t> RowsOf(const v1::Mix& mix) {
  std::vector<int64_t> rows;
  for (const v1::Mix::Point& point : mix.points()) rows.push_back(point.dimensions().at("M"));
  return rows;
}

TEST(SizeMixTest, TimeDecidesWhichSizesAreTuned) {
  const v1::Mix seen = MixOfRows({{1, 0.1}, {8, 30}, {300, 70}});
  EXPECT_THAT(RowsOf(ReduceMix(seen, 1)), ElementsAre(300));
  const v1::Mix mix = ReduceMix(seen, 4);
  ASSERT_THAT(RowsOf(mix), ElementsAre(300, 8));
  EXPECT_NEAR(mix.points(0).share(), 0.7, 0.01);
}

TEST(SizeMixTest, EachClusterOfSizesIsTunedAtItsMiddle) {
  std::map<int64_t, double> seconds;
  for (int64_t step = -5; step <= 5; ++step) {
    seconds[20 + step] = 1;
    for (int64_t rows = 1000 + 40 * step; rows < 1040 + 40 * step; ++rows) seconds[rows] = 0.05;
  }
  const std::vector<int64_t> rows = RowsOf(ReduceMix(MixOfRows(seconds), 2));
  ASSERT_EQ(rows.size(), 2);
  EXPECT_NEAR(rows[0], 1020, 40);
  EXPECT_NEAR(rows[1], 20, 2);
}

TEST(SizeMixTest, SizesAreJoint) {
  v1::Mix seen = MixOfRows({{1, 2}, {64, 1}});
  (*seen.mutable_points(0)->mutable_dimensions())["N"] = 512;
  (*seen.mutable_points(1)->mutable_dimensions())["N"] = 8;
  const v1::Mix mix = ReduceMix(seen, 4);
  ASSERT_THAT(RowsOf(mix), ElementsAre(1, 64));
  EXPECT_EQ(mix.points(0).dimensions().at("N"), 512);
  EXPECT_EQ(mix.points(1).dimensions().at("N"), 8);
}

TEST(SizeMixTest, AFleetOfMoreKindsThanAMixHoldsStopsChangingIt) {
  v1::Mix stored;
  int late_changes = 0;
  for (int round = 0; round < 20; ++round) {
    for (int kind = 0; kind < 12; ++kind) {
      const v1::Mix own = ReduceMix(MixOfRows({{(int64_t{8} << kind) + round % 3, 1}}), 4);
      const v1::Mix merged = MergeMixes(stored, own, Submitter::kFleet);
      late_changes += round >= 5 && merged.tag() != stored.tag() ? 1 : 0;
      stored = merged;
    }
  }
  EXPECT_EQ(stored.points_size(), kMostMixPoints);
  EXPECT_EQ(late_changes, 0);
}

class MixJobTest : public TunerTest {
 protected:
  static v1::JobSpec UsersJob(const std::map<int64_t, double>& seconds, int64_t trials = 20) {
    v1::JobSpec spec = MakeJob(R"(
      input X: f32[M, 256]
      const W: f32[384, 256]
      output Y[m, n]: f32[M, 384] = sum(k < 256, X[m, k] * W[n, k])
    )",
                               trials);
    (*spec.mutable_dimensions())["M"].set_lowest(1);
    (*spec.mutable_dimensions())["M"].set_highest(512);
    spec.set_model_key("abc");
    if (!seconds.empty()) *spec.mutable_seen() = ReduceMix(MixOfRows(seconds), 4);
    return spec;
  }

  static v1::JobSpec FleetsJob(int64_t rows) {
    v1::JobSpec spec = UsersJob({{rows, 1}});
    spec.set_priority(-1);
    spec.set_unless_queued(true);
    return spec;
  }

  // The sizes that a build would be for.
  std::vector<int64_t> TunedRows() {
    v1::LookupRequest request = ValueOf(ParseJob(UsersJob({}))).request;
    request.set_model_key("abc");
    const v1::LookupResponse response =
        ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(request));
    return response.mixes().empty() ? std::vector<int64_t>() : RowsOf(response.mixes(0));
  }
};

TEST_F(MixJobTest, OnlyTheSizesThatWereRunAreMeasured) {
  const v1::Job job = Tune(UsersJob({{7, 1}, {90, 3}}));
  EXPECT_EQ(job.state(), v1::Job::DONE);
  EXPECT_EQ(Query("SELECT count(*) FROM points WHERE sizes LIKE '%=7' OR sizes LIKE '%=90'"), 2);
  EXPECT_EQ(Query("SELECT count(*) FROM points"), 2);
  EXPECT_THAT(TunedRows(), ElementsAre(90, 7));
}

TEST_F(MixJobTest, BuildsSeeAMixOnceItsJobHasEndedEvenAcrossARestart) {
  Submit(UsersJob({{90, 1}}));
  EXPECT_THAT(TunedRows(), IsEmpty());
  Restart();
  Work();
  EXPECT_THAT(TunedRows(), ElementsAre(90));
}

TEST_F(MixJobTest, LaterSizesOutweighEarlierOnesAndKeepThem) {
  Tune(UsersJob({{90, 1}}));
  Tune(UsersJob({{7, 1}}));
  EXPECT_THAT(TunedRows(), ElementsAre(7, 90));
  EXPECT_EQ(Query("SELECT count(*) FROM mixes"), 1);
}

TEST_F(MixJobTest, AJobWithoutSizesGoesOnWithTheStoredOnes) {
  Tune(UsersJob({{90, 1}}));
  Tune(UsersJob({}));
  EXPECT_EQ(Query("SELECT count(*) FROM points"), 1);
}

TEST_F(MixJobTest, AFleetHasOneJobForAModelAtATime) {
  const int64_t first = Submit(FleetsJob(90));
  for (int64_t rows = 1; rows <= 512; rows *= 2) EXPECT_EQ(Submit(FleetsJob(rows)), first);
  Work();
  EXPECT_NE(Submit(FleetsJob(7)), first);
  Work();
  EXPECT_THAT(TunedRows(), testing::UnorderedElementsAre(7, 90));
}

TEST_F(MixJobTest, AFleetDoesNotRepeatAJobForAWhile) {
  const int64_t first = Tune(FleetsJob(90)).id();
  EXPECT_EQ(Submit(FleetsJob(90)), first);
  EXPECT_EQ(Submit(FleetsJob(100)), first);
  now_ += kBackgroundJobInterval;
  EXPECT_NE(Submit(FleetsJob(90)), first);
}

TEST_F(MixJobTest, ACancelledJobHoldsOffTheFleetButNotAUser) {
  const int64_t first = Submit(FleetsJob(90));
  ASSERT_OK(tuner_->Cancel(first));
  EXPECT_EQ(Submit(FleetsJob(7)), first);
  EXPECT_EQ(Tune(UsersJob({{7, 1}})).state(), v1::Job::DONE);
  EXPECT_THAT(TunedRows(), Contains(7));
}

TEST_F(MixJobTest, SizesThatCannotBeMeasuredAreNotKept) {
  Tune(UsersJob({{90, 1}}));
  worker_.tamper = [](const v1::Lease&, const std::string&, v1::Measurement& measurement) {
    measurement.Clear();
    measurement.set_outcome(v1::Measurement::CRASH);
  };
  EXPECT_EQ(Tune(UsersJob({{7, 1}}, 200)).state(), v1::Job::FAILED);
  EXPECT_THAT(TunedRows(), ElementsAre(90));
}

TEST_F(MixJobTest, SizesWithoutATimeAreRefused) {
  v1::JobSpec spec = UsersJob({{90, 1}});
  spec.mutable_seen()->mutable_points(0)->set_run_us(0);
  EXPECT_TRUE(absl::IsInvalidArgument(tuner_->Submit(spec).status()));
}

}  // namespace
}  // namespace whet
