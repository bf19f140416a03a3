#include "measure/harness/cores.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/temporary_folder.h"

namespace whet {
namespace {

using ::testing::ElementsAre;

class CoreSupplyTest : public ::testing::Test {
 protected:
  // One value for each CPU.
  void Describe(const std::string& file, const std::vector<std::string>& values) {
    for (size_t cpu = 0; cpu < values.size(); ++cpu) {
      sysfs_.Write(Cat("devices/system/cpu/cpu", cpu, "/", file), values[cpu] + "\n");
    }
  }
  CoreSupply EstimatePlans(const std::vector<int>& cpus = {0, 1, 2, 3}) const {
    return SurveyCores(cpus, sysfs_.path());
  }

  TemporaryFolder sysfs_;
};

TEST_F(CoreSupplyTest, UnknownCpusAreEqualCores) {
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(0, 1, 2, 3));
  EXPECT_GT(EstimatePlans().quota, 1024);
}

TEST_F(CoreSupplyTest, ACoreCountsOnceHoweverItsThreadsAreNumbered) {
  Describe("topology/thread_siblings_list", {"0,2", "1,3", "0,2", "1,3"});
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(0, 1));
  EXPECT_THAT(EstimatePlans({1, 2, 3}).cores, ElementsAre(1, 2));
  Describe("topology/thread_siblings_list", {"0-1", "0-1", "2-3", "2-3"});
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(0, 2));
  EXPECT_THAT(EstimatePlans().spares, ElementsAre(1, 3));
}

TEST_F(CoreSupplyTest, EfficiencyCoresAreSparesUnlessThereAreNoOthers) {
  Describe("topology/thread_siblings_list", {"0-1", "0-1", "2", "3"});
  sysfs_.Write("devices/cpu_atom/cpus", "2-3\n");
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(0));
  EXPECT_THAT(EstimatePlans().spares, ElementsAre(2, 3, 1));
  EXPECT_THAT(EstimatePlans({2, 3}).cores, ElementsAre(2, 3));
}

TEST_F(CoreSupplyTest, FavouredCoresAreOfOneKindWithTheRestButCompactOnesAreNot) {
  Describe("cpufreq/cpuinfo_max_freq", {"4900000", "3300000", "5100000", "3300000"});
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(0, 2));
}

TEST_F(CoreSupplyTest, ArmCoresDifferByCapacityOrByModel) {
  Describe("cpu_capacity", {"400", "1000", "1024", "1024"});
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(1, 2, 3));
  Describe("regs/identification/midr_el1", {"0xd05", "0xd41", "0xd44", "0xd44"});
  EXPECT_THAT(EstimatePlans().cores, ElementsAre(2, 3));
}

}  // namespace
}  // namespace whet
