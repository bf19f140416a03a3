// Where a job's trials go, and which records it takes back.
#include <map>

#include "compiler/ir/text/text.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

constexpr char kConvolution[] = R"(
  input X: f32[1, 7, 7, 128]
  const W: f32[128, 3, 3, 128]
  output Y[n, y, x, c]: f32[1, 7, 7, 128] = sum(r < 3, s < 3, k < 128, pad(X[n, y + r - 1, x + s - 1, k], 0) * W[c, r, s, k])
)";

// Two layers that differ only in a factor.
constexpr char kTwins[] = R"(
  input X: f32[96, 256]
  const A: f32[384, 256]
  const B: f32[384, 256]
  output P[m, n]: f32[96, 384] = sum(k < 256, X[m, k] * A[n, k]) * 3
  output Q[m, n]: f32[96, 384] = sum(k < 256, X[m, k] * B[n, k]) * 5
)";

class BudgetTest : public TunerTest {
 protected:
  // Gives every schedule the time that `us` says.
  void TimeBy(const std::function<double(const v1::Lease&, const std::string& schedule)>& us) {
    worker_.tamper = [us](const v1::Lease& lease, const std::string& schedule,
                          v1::Measurement& measured) {
      measured.set_samples_us(0, us(lease, schedule));
      measured.set_incumbent_samples_us(0, us(lease, lease.incumbent()));
    };
  }

  static Space SpaceOf(const v1::Lease& lease) {
    return {ValueOf(ParseProgram(lease.workload())), {}, ValueOf(ParseTarget(lease.target()))};
  }
  static std::string ImplementationOf(const std::string& schedule) {
    return ValueOf(ParseSchedule(schedule)).implementation;
  }

  int64_t ScreeningsOf(const std::string& workload) const {
    return std::ranges::count_if(leases_, [&](const v1::Lease& lease) {
      return !lease.confirm() && lease.workload() == workload;
    });
  }

  // Of the workload that the first lease was for.
  v1::Record FirstWorkloadsRecord(const v1::JobSpec& spec) {
    std::vector<v1::Record> records = Records(spec);
    std::erase_if(records, [&](const v1::Record& r) { return r.key() != leases_[0].workload(); });
    return std::ranges::min(records, {}, &v1::Record::cost_us);
  }
};

TEST_F(BudgetTest, ALayerAtThePeakYieldsToOneThatIsNot) {
  std::map<std::string, double> peaks_us;
  TimeBy([&](const v1::Lease& lease, const std::string& /*schedule*/) {
    if (!peaks_us.contains(lease.workload())) {
      const Space space = SpaceOf(lease);
      peaks_us[lease.workload()] = 1e6 * space.LeastEstimate(space.Default());
    }
    return peaks_us[lease.workload()] * (lease.workload() == leases_[0].workload() ? 1 : 1.4);
  });
  Tune(MakeJob(kTwins, 130));
  EXPECT_GT(ScreeningsOf(leases_[1].workload()), 4 * ScreeningsOf(leases_[0].workload()));
}

TEST_F(BudgetTest, ASimilarLayerTriesANewRecordNext) {
  std::string winner;
  TimeBy([&](const v1::Lease& lease, const std::string& schedule) {
    if (winner.empty() && !lease.confirm()) winner = *lease.candidates().rbegin();
    return schedule == winner ? 500 : schedule == leases_[0].incumbent() ? 1000 : 1300;
  });
  Tune(MakeJob(kTwins, 66));
  std::erase_if(leases_, [](const v1::Lease& lease) { return lease.confirm(); });
  const auto other = std::ranges::find_if(
      leases_, [&](const v1::Lease& lease) { return lease.workload() != leases_[0].workload(); });
  ASSERT_TRUE(other != leases_.end() && !other->has_models());
  EXPECT_EQ(other->candidates(0), winner);
}

TEST_F(BudgetTest, AnImplementationThatLostPlainlyIsNotConfirmedAtASimilarLayer) {
  constexpr char kTwinConvolutions[] = R"(
    input X: f32[28, 28, 64]
    const V: f32[64, 3, 3, 64]
    const W: f32[64, 3, 3, 64]
    output Y[y, x, c]: f32[28, 28, 64] = sum(r < 3, s < 3, k < 64, pad(X[y + r - 1, x + s - 1, k], 0) * V[c, r, s, k]) * 3
    output Z[y, x, c]: f32[28, 28, 64] = sum(r < 3, s < 3, k < 64, pad(X[y + r - 1, x + s - 1, k], 0) * W[c, r, s, k]) * 5
  )";
  TimeBy([](const v1::Lease& lease, const std::string& schedule) {
    return schedule == lease.incumbent() ? 1000 : 1300;
  });
  v1::JobSpec spec = MakeJob(kTwinConvolutions, 26);
  spec.add_layouts("last");
  Tune(spec);
  ASSERT_GT(ScreeningsOf(leases_[0].workload()) * ScreeningsOf(leases_[1].workload()), 0);
  const std::string counts = " FROM (SELECT count(*) AS n FROM confirmed GROUP BY point)";
  EXPECT_LT(Query("SELECT min(n)" + counts), Query("SELECT max(n)" + counts));
}

TEST_F(BudgetTest, ARecordThatLosesItsRematchGivesWayToTheDefault) {
  TimeBy([&](const v1::Lease& /*lease*/, const std::string& schedule) {
    const std::string& untuned = leases_[0].incumbent();
    if (schedule == untuned) return 100;
    if (ImplementationOf(schedule) != ImplementationOf(untuned)) return 200;
    return leases_.back().incumbent() == untuned ? 80 : 102;
  });
  dense_.set_trial_limit(9);
  Tune(dense_);
  EXPECT_NE(leases_.back().incumbent(), leases_[0].incumbent());
  EXPECT_THAT(leases_.back().candidates(), testing::ElementsAre(leases_[0].incumbent()));
  const v1::Record best = BestRecord(dense_);
  EXPECT_EQ(best.schedule(), leases_[0].incumbent());
  Restart();
  leases_.clear();
  Tune(dense_);
  EXPECT_EQ(leases_[0].incumbent(), best.schedule());
}

// The contender is an implementation with less arithmetic than the default.
class ContenderTest : public BudgetTest {
 protected:
  // `ratio` gives the contender's time over the default's, from the share of the trials spent.
  std::string WinnerWith(const std::function<double(double progress)>& ratio) {
    v1::JobSpec spec = MakeJob(kConvolution, 60);
    spec.add_layouts("last");
    const int64_t id = Submit(spec);
    TimeBy([&](const v1::Lease& lease, const std::string& schedule) {
      if (lease.workload() != leases_[0].workload()) return 1.0;
      if (contender_.empty()) FindContender(lease);
      if (schedule == contender_)
        return 1000 * ratio(static_cast<double>(JobNow(id).trials()) / 60);
      return schedule == leases_[0].incumbent() ? 1000.0 : 1300.0;
    });
    Work();
    return FirstWorkloadsRecord(spec).schedule();
  }

  void FindContender(const v1::Lease& lease) {
    const Space space = SpaceOf(lease);
    const std::vector<Schedule> defaults = space.Defaults();
    const auto found = std::ranges::find_if(defaults, [&](const Schedule& schedule) {
      return space.LeastEstimate(schedule) < space.LeastEstimate(defaults[0]);
    });
    WHET_CHECK(found != defaults.end(), "no implementation does less arithmetic than the default");
    contender_ = found->ToString();
  }

  std::string contender_;
};

TEST_F(ContenderTest, ThatTiedInANoisyMinuteIsTimedAgain) {
  const std::string winner =
      WinnerWith([](double progress) { return progress < 0.6 ? 1.02 : 0.8; });
  EXPECT_EQ(winner, contender_);
}

TEST_F(ContenderTest, ThatWonOnAQuietCoreSurvivesALaterTie) {
  const std::string winner =
      WinnerWith([](double progress) { return progress < 0.6 ? 0.8 : 1.02; });
  EXPECT_EQ(winner, contender_);
}

TEST_F(ContenderTest, ThatWonAtFirstDoesNotSurviveAPlainLoss) {
  const std::string winner = WinnerWith([](double progress) { return progress < 0.6 ? 0.8 : 1.1; });
  EXPECT_EQ(winner, leases_[0].incumbent());
}

}  // namespace
}  // namespace whet
