// Time, and timed waits, that setting the system's clock does not affect.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace whet {

// Time that never jumps, from an arbitrary start.
inline absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// Use this for every wait with a timeout. Debian 12's Abseil turns a timeout into a deadline on the
// wall clock, so its own waits last an hour longer if the clock is set back by an hour.
class SteadyCondVar {
 public:
  // Releases `mutex` while it waits, and may wake early. Returns false if `deadline`, a time by
  // SteadyNow, has passed.
  bool WaitUntil(absl::Mutex& mutex, absl::Time deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    struct {
      void lock() ABSL_NO_THREAD_SAFETY_ANALYSIS { held.Lock(); }
      void unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { held.Unlock(); }
      absl::Mutex& held;
    } lockable{mutex};
    // The bounds keep an infinite deadline from overflowing.
    const absl::Duration left = std::clamp(deadline - SteadyNow(), {}, absl::Hours(24));
    condition_.wait_for(lockable, absl::ToChronoNanoseconds(left));
    return SteadyNow() < deadline;
  }

  void Signal() { condition_.notify_one(); }
  void SignalAll() { condition_.notify_all(); }

 private:
  std::condition_variable_any condition_;
};

}  // namespace whet
