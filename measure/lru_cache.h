#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <utility>

namespace whet {

// Keeps the most recently used values, up to a total weight. Meant for some dozens of them.
template <typename Value>
class LruCache {
 public:
  // Null if there is none. Valid until the next call of Insert or Trim.
  Value* Find(const std::string& key) {
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->value;
  }

  // Requires a key that is not there.
  Value& Insert(std::string key, Value value, int64_t weight) {
    weight_ += weight;
    return entries_.emplace_front(Entry{std::move(key), std::move(value), weight}).value;
  }

  // Forgets values until the rest weigh at most `limit`. The latest always stays.
  void Trim(int64_t limit) {
    while (weight_ > limit && entries_.size() > 1) {
      weight_ -= entries_.back().weight;
      entries_.pop_back();
    }
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    int64_t weight;
  };
  std::list<Entry> entries_;
  int64_t weight_ = 0;
};

}  // namespace whet
