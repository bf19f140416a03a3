#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "tests/gpu/device_fixture.h"

namespace whet {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Each block adds a term to its total, and a size above 100 counts as a lookup out of range.
constexpr char kAccumulate[] = R"(
.version 6.3
.target sm_75
.address_size 64
.visible .entry accumulate(.param .u64 totals, .param .u64 terms, .param .u64 size, .param .u64 flag) {
  .reg .pred %p<1>;
  .reg .b32 %r<2>;
  .reg .f32 %f<2>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd0, [totals];
  ld.param.u64 %rd1, [terms];
  ld.param.u64 %rd2, [size];
  ld.param.u64 %rd3, [flag];
  mov.u32 %r0, %ctaid.x;
  mul.wide.u32 %rd4, %r0, 4;
  add.s64 %rd0, %rd0, %rd4;
  add.s64 %rd1, %rd1, %rd4;
  ld.global.f32 %f0, [%rd0];
  ld.global.f32 %f1, [%rd1];
  add.f32 %f0, %f0, %f1;
  st.global.f32 [%rd0], %f0;
  setp.gt.s64 %p0, %rd2, 100;
  @%p0 st.global.u32 [%rd3], 1;
  ret;
})";

constexpr std::array<int64_t, 2> kBothArguments = {1, 2};
constexpr int64_t kSecondSize = 1;
// The sizes of its call are the blocks, and the kernel's own size.
constexpr WhetLaunch kAccumulation = {.kind = kWhetKernelLaunch,
                                      .arguments = kBothArguments.data(),
                                      .argument_count = 2,
                                      .sizes = &kSecondSize,
                                      .size_count = 1,
                                      .entry = "accumulate",
                                      .block_threads = 1};

class DeviceCallsTest : public DeviceFixture {
 protected:
  void SetUp() override {
    DeviceFixture::SetUp();
    ASSERT_TRUE(Open({kAccumulate, &kAccumulation, 1, nullptr, 0, 1})) << status.message;
    totals = Upload(std::vector<float>(3));
    terms = Upload(std::vector<float>{1, 2, 3});
  }

  // Says how many things a run of four steps puts on the stream.
  int64_t IssuedInRun(int64_t blocks) {
    const int64_t before = StandInCount("issued");
    for (int step = 0; step < 4; ++step) Queue({totals, terms}, {blocks, 0});
    EXPECT_TRUE(Finish()) << status.message;
    return StandInCount("issued") - before;
  }

  void* totals = nullptr;
  void* terms = nullptr;
};

TEST_F(DeviceCallsTest, ReplaysARunThatRecursAsOneGraph) {
  EXPECT_EQ(IssuedInRun(3), 4);
  EXPECT_EQ(IssuedInRun(3), 4);
  EXPECT_EQ(IssuedInRun(3), 4 + 1);  // It is captured, and launched.
  EXPECT_EQ(IssuedInRun(3), 1);
  EXPECT_THAT(Download(totals, 3), ElementsAre(16, 32, 48));
}

TEST_F(DeviceCallsTest, KeepsAGraphForEachSizeAndAddress) {
  for (int run = 0; run < 3; ++run) IssuedInRun(3);
  for (int run = 0; run < 3; ++run) IssuedInRun(1);
  EXPECT_EQ(IssuedInRun(3) + IssuedInRun(1), 2);
  terms = Upload(std::vector<float>{100, 100, 100});
  EXPECT_EQ(IssuedInRun(3), 4);
  EXPECT_THAT(Download(totals, 3), ElementsAre(432, 432, 448));
}

TEST_F(DeviceCallsTest, KeepsABoundedNumberOfGraphs) {
  const int64_t before = StandInCount("handles");
  for (int64_t size = 0; size > -1000; --size) {
    for (int run = 0; run < 3; ++run) {
      Queue({totals, terms}, {1, size});
      ASSERT_TRUE(Finish());
    }
  }
  EXPECT_EQ(StandInCount("handles") - before, 256 + 1);
}

TEST_F(DeviceCallsTest, RunsWithoutAGraphIfItsCaptureIsSpoiled) {
  setenv("STAND_IN_SPOILS_CAPTURES", "1", 1);
  for (int run = 0; run < 3; ++run) IssuedInRun(3);
  unsetenv("STAND_IN_SPOILS_CAPTURES");
  EXPECT_EQ(IssuedInRun(3), 4);
  EXPECT_THAT(Download(totals, 3), ElementsAre(16, 32, 48));
}

TEST_F(DeviceCallsTest, RunsALongLoopInParts) {
  for (int turn = 0; turn < 50'000; ++turn) Queue({totals, terms}, {1, 0});
  EXPECT_THAT(Download(totals, 3), ElementsAre(50'000, 0, 0));
}

TEST_F(DeviceCallsTest, SkipsALaunchOfNoBlocks) { EXPECT_EQ(IssuedInRun(0), 0); }

TEST_F(DeviceCallsTest, NamesTheCallOfAFailedLookupAndGoesOn) {
  for (int run = 0; run < 4; ++run) {  // Also from a graph.
    const WhetCall* call = Queue({totals, terms}, {1, 101});
    EXPECT_FALSE(Finish());
    EXPECT_EQ(out_of_range, call);
    IssuedInRun(1);
  }
}

TEST_F(DeviceCallsTest, UploadsWeightsAndCompilesCodeOnceForAllContexts) {
  const std::array<float, 4> packed = {0, 7, 7, 7};
  const WhetDeviceConstant constant = {2, sizeof(float), 3 * sizeof(float)};
  const int64_t modules = StandInCount("modules loaded");
  for (int made = 0; made < 2; ++made) {
    const int64_t before = StandInCount("uploaded bytes");
    ASSERT_TRUE(Open({kAccumulate, &kAccumulation, 1, &constant, 1},
                     reinterpret_cast<const char*>(packed.data())));
    EXPECT_EQ(StandInCount("uploaded bytes") - before, made == 0 ? constant.bytes : 0);
    totals = Upload(std::vector<float>(3));
    Queue({totals, nullptr}, {3, 0});
    EXPECT_THAT(Download(totals, 3), Each(7));
  }
  EXPECT_EQ(StandInCount("modules loaded"), modules);
}

TEST_F(DeviceCallsTest, SaysHowMuchMemoryIsLackingAndGoesOn) {
  WhetMapping memory = {};
  EXPECT_FALSE(kFunctions.resize(context, &memory, size_t{1} << 40, &status));
  EXPECT_EQ(status.code, WHET_OUT_OF_RESOURCES);
  EXPECT_THAT(status.message,
              HasSubstr("too little memory for the tensors: 1099511627776 bytes are needed"));
  EXPECT_EQ(memory.data, nullptr);
  IssuedInRun(3);
}

TEST_F(DeviceCallsTest, PassesOnWhatTheDriverSaysOfBadCode) {
  EXPECT_FALSE(Open({".entry accumulate() { frobnicate; }", &kAccumulation, 1}));
  EXPECT_EQ(status.code, WHET_BACKEND_FAILED);
  EXPECT_THAT(status.message, HasSubstr("frobnicate"));
}

TEST_F(DeviceCallsTest, RefusesToRunInTheChildOfAFork) {
  const pid_t child = fork();
  if (child == 0) {
    Queue({totals, terms}, {3, 0});
    const bool run_refused = !Finish() && std::strstr(status.message, "fork") != nullptr;
    Close();
    kFunctions.destroy(device);
    const bool model_refused =
        kFunctions.create(0, &status) == nullptr && std::strstr(status.message, "fork") != nullptr;
    _exit(run_refused && model_refused ? 0 : 1);
  }
  int ending = -1;
  waitpid(child, &ending, 0);
  EXPECT_EQ(ending, 0);
  IssuedInRun(3);
}

}  // namespace
}  // namespace whet
