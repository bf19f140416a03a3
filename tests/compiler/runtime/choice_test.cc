#include "compiler/runtime/choice.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "compiler/schedule/target_list.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

WhetProcessor ProcessorOf(const Target& target) {
  WhetProcessor processor = {.l1_bytes = target.l1_bytes, .l2_bytes = target.l2_bytes};
  target.cpu.copy(processor.model, sizeof processor.model - 1);
  return processor;
}

// The one of `list` that runs on `machine`, whose threads are its usable CPUs.
std::string Chosen(const std::string& list, const std::string& machine) {
  const std::vector<ListedTarget> listed = ValueOf(ParseTargetList(list));
  std::vector<WhetTables> tables(listed.size());
  for (size_t i = 0; i < listed.size(); ++i) {
    tables[i].descriptor.threads = listed[i].target.threads;
    tables[i].cpu_features = FeatureBits(listed[i].target);
    tables[i].processor = ProcessorOf(listed[i].target);
    if (i > 0) tables[i - 1].next = &tables[i];
  }
  const Target host = ValueOf(ParseTarget(machine));
  const WhetProcessor processor = ProcessorOf(host);
  const WhetTables* chosen =
      WhetChooseTarget(tables.data(), FeatureBits(host), &processor, host.threads);
  return listed[chosen - tables.data()].text;
}

TEST(ChooseTarget, TakesTheBestFeaturesThatTheMachineHas) {
  const std::string all = "x86-64-v3,x86-64-v4+vnni,x86-64,x86-64-v3+vnni,x86-64-v4";
  for (const char* name :
       {"x86-64", "x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni"}) {
    EXPECT_EQ(Chosen(all, name), name);
  }
  EXPECT_EQ(Chosen("x86-64-v3+vnni,x86-64-v4", "x86-64-v4+avxvnni+avx512vnni"), "x86-64-v4");
  EXPECT_EQ(Chosen("x86-64-v3,x86-64-v3+vnni", "x86-64-v4+vnni"), "x86-64-v3");
}

TEST(ChooseTarget, TakesTheNearestIfNoneCanRun) {
  EXPECT_EQ(Chosen("x86-64-v4,x86-64-v4+vnni", "x86-64-v3"), "x86-64-v4");
}

TEST(ChooseTarget, AmongEqualsGoesByTheModelAndThenByTheCaches) {
  const std::string small = "x86-64-v4,cpu=intel-6-85,l1=32768,l2=1048576,threads=1";
  const std::string large = "x86-64-v4,cpu=intel-6-143,l1=49152,l2=2097152,threads=1";
  const std::string both = small + "," + large;
  EXPECT_EQ(Chosen(both, "x86-64-v4,cpu=intel-6-85,l1=49152,l2=2097152,threads=1"), small);
  EXPECT_EQ(Chosen(both, "x86-64-v4,cpu=intel-6-207,l1=49152,l2=2097152,threads=1"), large);
  EXPECT_EQ(Chosen(both, "x86-64-v4,cpu=amd-26-2,l1=49152,l2=1048576,threads=1"), small);
}

TEST(ChooseTarget, ThenTakesTheMostThreadsThatCanRunAtOnce) {
  const auto with = [](int threads) { return ValueOf(ParseTarget("aarch64", threads)).ToString(); };
  const std::string all = with(2) + "," + with(16) + "," + with(4);
  EXPECT_EQ(Chosen(all, with(1)), with(2));
  EXPECT_EQ(Chosen(all, with(8)), with(4));
  EXPECT_EQ(Chosen(all, with(64)), with(16));
}

}  // namespace
}  // namespace whet
