#include "measure/supervisor.h"

#include "absl/strings/str_replace.h"
#include "compiler/backends/backends.h"
#include "compiler/ir/text/text.h"
#include "measure/harness/cores.h"
#include "tests/measure/faulty_child.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Result = v1::Measurement;

class SupervisorTest : public ::testing::Test {
 protected:
  v1::Results Measure(const v1::Lease& lease) {
    return ValueOf(supervisor.Measure(lease, [] { return true; }));
  }

  Supervisor supervisor;
};

TEST_F(SupervisorTest, TimesRightKernelsBesideTheIncumbent) {
  const int threads = std::min<int>(2, AllowedCores().size());
  const Space space(ValueOf(ParseProgram(kLayer)), {{"M", 7}}, HostTarget(threads));
  Random random(VariedSeed(1));
  for (const int64_t model_bytes : {0, 4 << 20, 2000 << 20}) {
    v1::Lease lease = LeaseOf({}, threads);
    for (int i = 0; i < 3; ++i) lease.add_candidates(space.Sample(random).ToString());
    lease.set_model_weight_bytes(model_bytes);
    lease.set_confirm(true);
    const v1::Results results = Measure(lease);
    ASSERT_EQ(Outcomes(results), std::vector(4, Result::OK)) << results.DebugString();
    EXPECT_EQ(results.lease(), 42);
    EXPECT_GT(results.calibration_us(), 0);
    for (const Result& candidate : results.candidates()) {
      EXPECT_TRUE(candidate.fully_checked());
      EXPECT_GE(candidate.samples_us_size(), 5);
      EXPECT_THAT(candidate.incumbent_samples_us(), SizeIs(candidate.samples_us_size()));
    }
  }
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, AFastButWrongKernelGetsNoTime) {
  const v1::Results results = Measure(LeaseOf({"skips a term", "skips a row", "nonsense"}));
  ASSERT_THAT(Outcomes(results), ElementsAre(Result::OK, Result::WRONG_RESULT, Result::WRONG_RESULT,
                                             Result::BUILD_ERROR));
  // The incumbent has left right values in that row, which the poison must have covered.
  EXPECT_THAT(results.candidates(1).message(), HasSubstr("Y[6, 0] is -nan"));
  for (const Result& candidate : results.candidates())
    EXPECT_THAT(candidate.samples_us(), IsEmpty());
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, ALongRunIsCheckedAsItIsTimed) {
  v1::Lease lease = LeaseOf({"skips a term", "default", "skips a row"});
  (*lease.mutable_sizes())["M"] = 1000;
  lease.set_incumbent("slow");
  const v1::Results results = Measure(lease);
  ASSERT_THAT(Outcomes(results),
              ElementsAre(Result::OK, Result::WRONG_RESULT, Result::OK, Result::WRONG_RESULT));
  EXPECT_THAT(results.candidates(0).samples_us(), IsEmpty());
  EXPECT_TRUE(results.candidates(1).fully_checked());
  EXPECT_THAT(results.candidates(1).samples_us(), testing::Not(IsEmpty()));
  EXPECT_THAT(results.candidates(2).message(), HasSubstr("Y[999, 0] is -nan"));
}

TEST_F(SupervisorTest, AKernelThatIsWrongOnlyOnHardDataMakesNoRecord) {
  v1::Lease lease = LeaseOf({"swallows NaN", "mixes rows", "default"});
  EXPECT_EQ(Outcomes(Measure(lease)), std::vector(4, Result::OK));
  lease.set_confirm(true);
  const v1::Results results = Measure(lease);
  ASSERT_THAT(Outcomes(results),
              ElementsAre(Result::OK, Result::WRONG_RESULT, Result::WRONG_RESULT, Result::OK));
  EXPECT_THAT(results.candidates(0).message(), HasSubstr("on data with non-finite values"));
  EXPECT_THAT(results.candidates(1).samples_us(), IsEmpty());
}

TEST_F(SupervisorTest, EachDeathIsBlamedOnItsCandidateAndTheRestAreMeasured) {
  const v1::Results results =
      Measure(LeaseOf({"default", "hangs", "overruns", "slow", "aborts the compiler", "default"}));
  ASSERT_THAT(Outcomes(results), ElementsAre(Result::OK, Result::OK, Result::TIMEOUT, Result::CRASH,
                                             Result::OK, Result::BUILD_ERROR, Result::OK));
  EXPECT_THAT(results.candidates(2).message(), HasSubstr("Segmentation fault"));
  EXPECT_THAT(results.candidates(4).message(), HasSubstr("as planned"));
}

TEST_F(SupervisorTest, AFailedIncumbentSkipsTheCandidates) {
  v1::Lease lease = LeaseOf({"default"});
  lease.set_incumbent("overruns");
  EXPECT_THAT(Outcomes(Measure(lease)), ElementsAre(Result::CRASH, Result::SKIPPED));
  lease.set_incumbent("skips a term");
  EXPECT_THAT(Outcomes(Measure(lease)), ElementsAre(Result::WRONG_RESULT, Result::SKIPPED));
}

TEST_F(SupervisorTest, RefusesLeasesThatItCannotTrust) {
  const auto error_after = [&](const std::function<void(v1::Lease&)>& spoil) {
    v1::Lease lease = LeaseOf({"default"});
    spoil(lease);
    return Measure(lease).error();
  };
  const auto with_workload = [&](const char* from, const char* to) {
    return error_after(
        [&](v1::Lease& lease) { lease.set_workload(absl::StrReplaceAll(kLayer, {{from, to}})); });
  };
  EXPECT_THAT(with_workload("output", "?"), HasSubstr("cannot measure"));
  EXPECT_THAT(with_workload("k < 67", "k < 68"), HasSubstr("cannot measure"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { lease.clear_sizes(); }), HasSubstr("sizes"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { (*lease.mutable_sizes())["M"] = -1; }),
              HasSubstr("M=-1"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { (*lease.mutable_sizes())["M"] = INT32_MAX; }),
              HasSubstr("cannot measure"));
  EXPECT_THAT(error_after([](v1::Lease& lease) {
                const bool is_arm = HostTarget().architecture == Architecture::kArm;
                lease.set_target(is_arm ? "x86-64-v3" : "aarch64");
              }),
              HasSubstr("cannot run"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { lease.set_time_limit_ms(-1); }),
              HasSubstr("negative"));
  EXPECT_THAT(Measure(LeaseOf({}, AllowedCores().size() + 1)).error(), HasSubstr("cannot run"));
  EXPECT_THAT(Measure(LeaseOf(std::vector<std::string>(5000))).error(), HasSubstr("at most"));
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, StartsOnNoCandidateWhenTimeIsUp) {
  v1::Lease lease = LeaseOf(std::vector<std::string>(1000, "slow"));
  lease.set_time_limit_ms(1);
  const v1::Results results = Measure(lease);
  EXPECT_EQ(results.incumbent().outcome(), Result::OK);
  EXPECT_EQ(Outcomes(results).back(), Result::SKIPPED);
}

TEST_F(SupervisorTest, GivesUpALeaseThatIsNoLongerWanted) {
  EXPECT_TRUE(
      absl::IsCancelled(supervisor.Measure(LeaseOf({"hangs"}), [] { return false; }).status()));
  EXPECT_THAT(Outcomes(Measure(LeaseOf({}))), ElementsAre(Result::OK));
}

TEST_F(SupervisorTest, ALibraryIsCheckedAndTimedLikeAnyCandidate) {
  for (const std::string_view backend : LibraryBackends()) {
    const absl::StatusOr<std::string> version = InstalledLibrary(backend);
    const Schedule call = LibrarySchedules(ValueOf(ParseProgram(kLayer)), backend).at(0);
    const int threads = std::min<int>(2, AllowedCores().size());
    const Result result = Measure(LeaseOf({call.ToString()}, threads)).candidates(0);
    EXPECT_EQ(result.outcome(), version.ok() ? Result::OK : Result::BUILD_ERROR)
        << result.message();
    EXPECT_EQ(result.fully_checked(), version.ok());
    EXPECT_EQ(result.incumbent_samples_us().empty(), !version.ok());
    EXPECT_EQ(result.library_version(), version.value_or(""));
  }
  const v1::Results wrong = Measure(LeaseOf({"a library that skips a row"}));
  EXPECT_EQ(wrong.candidates(0).outcome(),
            InstalledLibrary("blas").ok() ? Result::WRONG_RESULT : Result::BUILD_ERROR);
}

TEST_F(SupervisorTest, AChildKilledOrStoppedFromOutsideCountsAgainstNobody) {
  const std::string first = NewScratchFile();
  const std::string second = NewScratchFile();
  const std::string third = NewScratchFile();
  const v1::Results results =
      Measure(LeaseOf({"killed once " + first, "killed once " + second, "stopped once " + third}));
  EXPECT_EQ(Outcomes(results), std::vector(4, Result::OK));
  EXPECT_GT(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, TheChildLeavesSigtermToItsWorker) {
  EXPECT_THAT(Outcomes(Measure(LeaseOf({"gets SIGTERM"}))), ElementsAre(Result::OK, Result::OK));
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, TheChildHasNoNetworkAndNoToken) {
  setenv("WHET_TOKEN", "whet_secret", 1);
  setenv("WHET_TOKEN_FILE", "whet_secret.token", 1);
  const v1::Results results = Measure(LeaseOf({"opens a socket", "looks for the token"}));
  unsetenv("WHET_TOKEN");
  unsetenv("WHET_TOKEN_FILE");
  EXPECT_THAT(results.candidates(0).message(), HasSubstr("Permission denied"));
  EXPECT_EQ(results.candidates(1).message(), "no token");
}

TEST_F(SupervisorTest, ALivingChildMovesToOtherCores) {
  for (const int core : {AllowedCores().front(), AllowedCores().back()}) {
    supervisor.UseCores({core});
    EXPECT_EQ(Measure(LeaseOf({"lists its cores"})).candidates(0).message(), Cat(core));
  }
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST(Supervisor, EndsACandidateThatTakesTooMuchMemory) {
  Supervisor supervisor({.most_bytes = 640 << 20});
  const v1::Results results =
      ValueOf(supervisor.Measure(LeaseOf({"eats memory", "default"}), [] { return true; }));
  EXPECT_THAT(Outcomes(results), ElementsAre(Result::OK, Result::BUILD_ERROR, Result::OK));
  EXPECT_EQ(results.candidates(0).message(), "took more than 640 MiB of memory");
}

TEST(Supervisor, ReplacesAChildThatHasGrown) {
  Supervisor supervisor({.most_growth_bytes = 1});
  for (int i = 0; i < 2; ++i) EXPECT_OK(supervisor.Measure(LeaseOf({}), [] { return true; }));
  EXPECT_EQ(supervisor.children_started(), 2);
}

}  // namespace
}  // namespace whet
