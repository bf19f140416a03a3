// Where calls wait for work. Waking all of them for each batch would cost more than the batch, so
// one of each kind of worker is woken, and one that finds work wakes the next.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "absl/time/time.h"

namespace whet {

// Guarded by the one mutex that all waiters hold.
class WaitList {
 public:
  void Wait(const std::string& kind, std::unique_lock<std::mutex>& lock, absl::Duration limit) {
    const auto room = rooms_.try_emplace(kind).first;
    ++room->second.waiters;
    room->second.work.wait_for(lock, absl::ToChronoNanoseconds(limit));
    if (--room->second.waiters == 0) rooms_.erase(room);
  }

  void WakeOneOfEachKind() {
    for (auto& [kind, room] : rooms_) room.work.notify_one();
  }

  void WakeAll() {
    for (auto& [kind, room] : rooms_) room.work.notify_all();
  }

 private:
  struct Room {
    std::condition_variable work;
    int waiters = 0;
  };
  std::map<std::string, Room> rooms_;
};

}  // namespace whet
