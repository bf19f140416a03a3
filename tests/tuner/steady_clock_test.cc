#include "tuner/steady_clock.h"

#include <gtest/gtest.h>

#include <thread>

namespace whet {
namespace {

// SteadyNow counts from about when the machine started, so on the wall clock this deadline would
// have passed decades ago.
TEST(SteadyCondVarTest, ADeadlineIsOnTheSteadyClock) {
  absl::Mutex mutex;
  SteadyCondVar condition;
  const absl::MutexLock lock(&mutex);
  const absl::Time deadline = SteadyNow() + absl::Milliseconds(50);
  int early_wakes = 0;
  while (condition.WaitUntil(mutex, deadline)) ++early_wakes;
  EXPECT_GE(SteadyNow(), deadline);
  EXPECT_LT(early_wakes, 5);
  EXPECT_FALSE(condition.WaitUntil(mutex, absl::InfinitePast()));
}

TEST(SteadyCondVarTest, AWaitWithNoDeadlineFreesTheMutexAndEndsAtASignal) {
  absl::Mutex mutex;
  SteadyCondVar condition;
  bool ready = false;
  std::jthread signaller;
  const absl::MutexLock lock(&mutex);
  signaller = std::jthread([&] {
    const absl::MutexLock inner(&mutex);
    ready = true;
    condition.Signal();
  });
  while (!ready) EXPECT_TRUE(condition.WaitUntil(mutex, absl::InfiniteFuture()));
}

}  // namespace
}  // namespace whet
