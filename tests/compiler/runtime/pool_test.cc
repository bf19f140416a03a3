#include "compiler/runtime/pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "compiler/runtime/frame.h"

namespace whet {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Pair;

using Pool = std::unique_ptr<WhetPool, decltype(&WhetPoolDestroy)>;
Pool MakePool(int threads) { return {WhetPoolCreate(threads), WhetPoolDestroy}; }

// Told the run, and which thread's scratch it was given.
using Body = std::function<void(int64_t begin, int64_t end, int thread)>;

void ParallelFor(const Pool& pool, int64_t count, Body body) {
  constexpr int64_t kStride = 64;
  alignas(kStride) static std::array<char, 16 * kStride> scratch;
  WhetTeam team{pool.get(), scratch.data(), kStride};
  void* const argument = &body;
  WhetCall call{.arguments = &argument, .pool = &team};
  const WhetTask task = [](WhetCall* running, int64_t begin, int64_t end, char* own) {
    const int thread = static_cast<int>((own - scratch.data()) / kStride);
    (*static_cast<Body*>(running->arguments[0]))(begin, end, thread);
  };
  WhetParallelFor(&call, task, count);
}

// Plain ints, so that a missing barrier shows as a wrong count.
bool CoversEachItemOnce(const Pool& pool, int64_t count) {
  std::vector<int> visits(count);
  ParallelFor(pool, count, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return visits == std::vector<int>(count, 1);
}

TEST(Pool, OneThreadCallsTheTaskOnce) {
  std::vector<std::pair<int64_t, int64_t>> runs;
  const Pool pool = MakePool(1);
  const Body note = [&](int64_t begin, int64_t end, int) { runs.emplace_back(begin, end); };
  ParallelFor(pool, 0, note);
  ParallelFor(pool, 1000, note);
  EXPECT_THAT(runs, ElementsAre(Pair(0, 1000)));
}

TEST(Pool, CoversEveryCountExactlyOnce) {
  std::mt19937 random(1);
  for (const int threads : {2, 3, 7}) {
    const Pool pool = MakePool(threads);
    for (int64_t count = 0; count < 130; ++count) ASSERT_TRUE(CoversEachItemOnce(pool, count));
    for (int loop = 0; loop < 5000; ++loop) ASSERT_TRUE(CoversEachItemOnce(pool, random() % 200));
  }
}

TEST(Pool, HandsOutFewLongRunsOfAHugeCount) {
  constexpr int64_t kCount = (int64_t{1} << 45) + 1;
  std::atomic<int64_t> items = 0;
  std::atomic<int> runs = 0;
  ParallelFor(MakePool(2), kCount, [&](int64_t begin, int64_t end, int) {
    items += end - begin;
    ++runs;
  });
  EXPECT_EQ(items, kCount);
  EXPECT_LE(runs, 10);
}

// Each item waits for all the others, so the loop ends only if every thread takes one.
TEST(Pool, WakesSleepingThreadsAndGivesEachItsOwnScratch) {
  constexpr int kThreads = 4;
  const Pool pool = MakePool(kThreads);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::atomic<int> arrived = 0;
  std::vector<int> items_by_scratch(kThreads);
  ParallelFor(pool, kThreads, [&](int64_t, int64_t, int thread) {
    ++items_by_scratch[thread];
    for (++arrived; arrived < kThreads;) std::this_thread::yield();
  });
  EXPECT_THAT(items_by_scratch, Each(1));
}

TEST(Pool, OthersFinishTheShareOfAThreadThatIsStuck) {
  constexpr int64_t kCount = 64;
  std::atomic<int64_t> done = 0;
  int64_t stuck_items = 0;
  ParallelFor(MakePool(2), kCount, [&](int64_t begin, int64_t end, int) {
    if (begin == 0) {
      stuck_items = end;
      while (done < kCount - end) std::this_thread::yield();
    }
    done += end - begin;
  });
  EXPECT_EQ(done, kCount);
  EXPECT_LT(stuck_items, kCount / 2);
}

TEST(Pool, ServesSeveralCallersAtOnce) {
  const Pool pool = MakePool(3);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int loop = 0; loop < 3000; ++loop) wrong += !CoversEachItemOnce(pool, loop % 97);
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Pool, WorksInTheChildOfAFork) {
  Pool pool = MakePool(3);
  const pid_t child = fork();
  if (child == 0) {
    const bool right = CoversEachItemOnce(pool, 100);
    pool.reset();
    _exit(right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// The child inherits a pool that is taken, by a loop that will never end there.
TEST(Pool, WorksInTheChildOfAForkThatCameDuringALoop) {
  Pool pool = MakePool(3);
  std::atomic<bool> started = false;
  std::atomic<bool> forked = false;
  const std::jthread caller([&] {
    ParallelFor(pool, 3, [&](int64_t, int64_t, int) {
      started = true;
      while (!forked) std::this_thread::yield();
    });
  });
  while (!started) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    const bool right = CoversEachItemOnce(pool, 100);
    pool.reset();
    _exit(right ? 0 : 1);
  }
  forked = true;
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Pool, ServesRunsAfterShortAndLongPauses) {
  Pool pool = MakePool(3);
  const auto job = [](void* own) { EXPECT_TRUE(CoversEachItemOnce(*static_cast<Pool*>(own), 99)); };
  std::mt19937 random(1);
  for (int run = 0; run < 200; ++run) {
    WhetPoolRun(pool.get(), job, &pool);
    if (random() % 2 == 0) usleep(random() % 2000);
  }
}

TEST(Pool, LeavesTheCallersAffinityAlone) {
  cpu_set_t before;
  cpu_set_t after;
  sched_getaffinity(0, sizeof before, &before);
  const Pool pool = MakePool(2);
  EXPECT_TRUE(CoversEachItemOnce(pool, 100));
  sched_getaffinity(0, sizeof after, &after);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

// As systemd's SystemCallFilter=~@resources does, for all threads.
bool KillForSettingAffinity() {
  std::array<sock_filter, 4> code = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0;
}

// Brings both threads of a pool to one CPU, and then frees them, which leaves them where they are.
void CrowdAPoolUnderAFilter() {
  cpu_set_t all;
  cpu_set_t one;
  sched_getaffinity(0, sizeof all, &all);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  const Pool pool = MakePool(2);
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t id = std::stoi(thread.path().filename());
    if (id != getpid()) sched_setaffinity(id, sizeof all, &all);
  }
  bool right = KillForSettingAffinity();
  for (int i = 0; i < 20; ++i) {
    right = right && CoversEachItemOnce(pool, 100);
    usleep(2000);
  }
  _exit(right ? 0 : 1);
}

TEST(Pool, SetsNoAffinityUnderASeccompFilter) {
  for (int i = 0; i < 5; ++i) EXPECT_EXIT(CrowdAPoolUnderAFilter(), testing::ExitedWithCode(0), "");
}

template <int kNumber>
void WriteNumber(WhetCall* call) {
  *static_cast<int*>(call->arguments[0]) = kNumber;
}

TEST(Frame, RunsTheChoiceWhoseBoxHoldsTheSizes) {
  const WhetAddress output{kWhetFirstTensor, 0};
  const std::array<int64_t, 4> small = {0, 7, 0, 100};
  const std::array<int64_t, 4> narrow = {8, 20, 3, 3};
  const std::array<WhetChoice, 3> choices = {{{WriteNumber<1>, small.data(), &output, 1},
                                              {WriteNumber<2>, narrow.data(), &output, 1},
                                              {WriteNumber<3>, nullptr, &output, 1}}};
  const std::array<int32_t, 2> sizes = {0, 1};
  const WhetStep step{
      .sizes = sizes.data(), .size_count = 2, .choices = choices.data(), .argument_count = 1};
  const WhetRoutine routine{.steps = &step, .step_count = 1, .tensor_count = 1};
  WhetFrame frame;
  ASSERT_TRUE(WhetFrameInit(&frame, &routine, nullptr, 1));
  const auto chosen = [&](std::array<int64_t, 2> values) {
    int number = 0;
    frame.bases[kWhetFirstTensor] = reinterpret_cast<char*>(&number);
    frame.values = values.data();
    ++frame.epoch;
    whet_status status{};
    EXPECT_TRUE(WhetFrameRun(&frame, nullptr, &status));
    return number;
  };
  EXPECT_EQ(chosen({7, 3}), 1);
  EXPECT_EQ(chosen({8, 3}), 2);
  EXPECT_EQ(chosen({20, 3}), 2);
  EXPECT_EQ(chosen({21, 3}), 3);
  EXPECT_EQ(chosen({8, 4}), 3);
  WhetFrameRelease(&frame);
}

}  // namespace
}  // namespace whet
