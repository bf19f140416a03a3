#pragma once

#include <cstdint>
#include <ctime>

namespace whet {

// The last resort against a program that is slow to read or to check. Simplifying one contrived
// index takes up to 25 ms, which no count of its parts foretells.
// Counts the processor time of the thread that made it, so a busy machine changes nothing.
class TimeAllowance {
 public:
  // Cheap enough to ask at every step.
  bool IsSpent() {
    if (!spent_ && ++calls_ % 64 == 0) spent_ = ThreadSeconds() - start_seconds_ > kSeconds;
    return spent_;
  }

 private:
  static constexpr time_t kSeconds = 10;

  static time_t ThreadSeconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec;
  }

  time_t start_seconds_ = ThreadSeconds();
  int64_t calls_ = 0;
  bool spent_ = false;
};

}  // namespace whet
