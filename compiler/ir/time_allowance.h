#pragma once

#include <cstdint>
#include <ctime>

namespace whet {

// A time limit for parsing or verifying a program, for when the limits on size are not enough:
// simplifying one contrived index takes up to 25 ms, however few parts it has. It counts the
// processor time of the thread that made it, so the load on the machine does not matter.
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
