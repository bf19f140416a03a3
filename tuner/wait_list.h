// The requests for work that are waiting. Waking all of them for each batch would cost more than
// the batch, so one is woken from each group of workers, and one that finds work wakes the next.
#pragma once

#include <map>
#include <string>

#include "tuner/steady_clock.h"

namespace whet {

// Every call requires the one mutex that is passed to WaitUntil.
class WaitList {
 public:
  void WaitUntil(const std::string& group, absl::Mutex& mutex, absl::Time deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto entry = groups_.try_emplace(group).first;
    ++entry->second.count;
    entry->second.has_work.WaitUntil(mutex, deadline);
    if (--entry->second.count == 0) groups_.erase(entry);
  }

  void WakeOnePerGroup() {
    for (auto& [group, waiters] : groups_) waiters.has_work.Signal();
  }

  void WakeAll() {
    for (auto& [group, waiters] : groups_) waiters.has_work.SignalAll();
  }

 private:
  struct Waiters {
    SteadyCondVar has_work;
    int count = 0;
  };
  std::map<std::string, Waiters> groups_;
};

}  // namespace whet
