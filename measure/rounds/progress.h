#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "absl/time/time.h"
#include "compiler/runtime/pool.h"

namespace whet {

// What the child is doing with each schedule or model of a lease, in memory that it shares with the
// worker. If the child dies or stalls, this says which schedule is to blame. Writing it takes no
// system call and wakes nobody, so it does not disturb a timing.
struct Progress {
  enum class Phase : uint8_t { kIdle, kBuilding, kRunning };
  struct Slot {
    std::atomic<Phase> phase = Phase::kIdle;
    std::atomic<int64_t> deadline_ns = 0;  // By WhetNanoseconds.
  };

  // Marks a slot for as long as it lives.
  class Activity {
   public:
    Activity(Slot& slot, Phase phase, absl::Duration limit) : slot_(slot) {
      Renew(limit);
      slot.phase = phase;
    }
    Activity(const Activity&) = delete;
    Activity& operator=(const Activity&) = delete;
    ~Activity() { slot_.phase = Phase::kIdle; }

    // The limit counts from now. Safe to call from several threads.
    void Renew(absl::Duration limit) const {
      slot_.deadline_ns =
          WhetNanoseconds() + absl::ToInt64Nanoseconds(std::min(limit, absl::Hours(1)));
    }

   private:
    Slot& slot_;
  };

  // The incumbent's, then the candidates'.
  static constexpr int kSlots = 1024;
  std::array<Slot, kSlots> slots;
  // Roughly the most memory that the child means to keep until the next lease.
  std::atomic<int64_t> kept_bytes = 0;
  // Set by the worker after a crash that any of several builds may have caused.
  std::atomic<bool> build_one_at_a_time = false;
  // The Target::gpu that the child is to open, if any. Set before it starts.
  std::array<char, 64> gpu = {};
};

}  // namespace whet
