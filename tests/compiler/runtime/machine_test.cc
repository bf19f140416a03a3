#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <climits>
#include <thread>

#include "compiler/runtime/cpu.h"
#include "compiler/schedule/target.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

double CpusOfGroup(const TemporaryFolder& root, const std::string& membership) {
  return WhetCgroupCpus(root.Write("membership", membership).c_str(), root.path().c_str());
}

TEST(Cgroup, TakesTheTightestQuotaOfAGroupAndItsAncestors) {
  const TemporaryFolder root;
  root.Write("pods/cpu.max", "250000 100000\n");
  root.Write("pods/ours/cpu.max", "max 100000\n");
  root.Write("pods/theirs/cpu.max", "50000 100000\n");
  EXPECT_EQ(CpusOfGroup(root, "0::/pods/ours\n"), 2.5);
  EXPECT_EQ(CpusOfGroup(root, "0::/pods/theirs\n"), 0.5);
  EXPECT_EQ(CpusOfGroup(root, "0::/\n"), INT_MAX);
}

TEST(Cgroup, ReadsVersionOneInAContainerThatSeesOnlyItsOwnGroup) {
  const TemporaryFolder root;
  root.Write("cpu/cpu.cfs_quota_us", "200000\n");
  root.Write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CpusOfGroup(root, "5:memory:/docker/1\n4:cpuacct,cpu:/docker/1\n"), 2);
  EXPECT_EQ(CpusOfGroup(root, "3:cpuset:/\nnonsense\n"), INT_MAX);
  root.Write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CpusOfGroup(root, "4:cpu:/\n"), INT_MAX);
}

TEST(UsableCpus, FollowsAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(WhetUsableCpus(), 1);
  }).join();
}

TEST(Target, GenericOnesHaveFixedNames) {
  EXPECT_EQ(ValueOf(ParseTarget("x86-64-v3+vnni", 2)).ToString(),
            "x86-64-v3+avxvnni,l1=32768,l2=524288,threads=2");
  EXPECT_EQ(ValueOf(ParseTarget("x86-64-v4+vnni")).ToString(),
            "x86-64-v4+avx512vnni,l1=32768,l2=1048576,threads=1");
  EXPECT_EQ(ValueOf(ParseTarget("aarch64+dotprod")).ToString(),
            "aarch64+dotprod,l1=65536,l2=1048576,threads=1");
}

TEST(Target, ReadsWhatItWritesWithItsOwnThreads) {
  for (const char* name : {"host", "x86-64", "x86-64-v3", "x86-64-v4+vnni", "aarch64+dotprod"}) {
    const Target target = ValueOf(ParseTarget(name, 3));
    EXPECT_EQ(ValueOf(ParseTarget(target.ToString(), 7)), target) << name;
  }
}

TEST(Target, RefusesWhatNoCpuIs) {
  for (const char* name :
       {"", "skylake", "aarch64+vnni", "x86-64-v3+dotprod", "x86-64-v3+avx512f", "x86-64+vnni",
        "x86-64-v4+amx-tile", "x86-64-v3,threads=1", "x86-64-v3,l1=0,l2=524288,threads=1",
        "x86-64-v3,l2=32768,l1=524288,threads=1", "x86-64-v3,cpu=<b>,l1=4096,l2=4096,threads=1"}) {
    EXPECT_THAT(ParseTarget(name), FailsWith("unknown target")) << name;
  }
  EXPECT_THAT(ParseTarget("host", 0), FailsWith("threads must be"));
}

TEST(Target, RunsOnlyWhereEveryFeatureIs) {
  const auto runs = [](const char* machine, const char* target) {
    return CanRun(ValueOf(ParseTarget(machine)), ValueOf(ParseTarget(target)));
  };
  EXPECT_TRUE(runs("x86-64-v4", "x86-64-v3"));
  EXPECT_FALSE(runs("x86-64-v3", "x86-64-v4"));
  EXPECT_FALSE(runs("x86-64-v4+vnni", "x86-64-v3+vnni"));
  EXPECT_FALSE(runs("aarch64+dotprod", "x86-64"));
}

#if defined(__x86_64__)
TEST(Target, HostAgreesWithTheCompilersDetection) {
  const Target host = HostTarget();
  EXPECT_EQ(host.Has("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(host.Has("avx512bw"), __builtin_cpu_supports("avx512bw") != 0);
  EXPECT_EQ(host.Has("avx512vnni"), __builtin_cpu_supports("avx512vnni") != 0);
}
#endif

}  // namespace
}  // namespace whet
