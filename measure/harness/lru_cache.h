#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace whet {

// Keeps the most recently used values, up to a total weight.
template <typename Value>
class LruCache {
 public:
  LruCache() = default;
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;
  ~LruCache() = default;

  // Null if there is none. Valid until the next call of Trim.
  Value* Find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // If the key is there already, its value stays.
  Value& Insert(std::string key, Value value, int64_t weight) {
    if (Value* known = Find(key)) return *known;
    weight_ += weight;
    Entry& entry = entries_.emplace_front(Entry{std::move(key), std::move(value), weight});
    index_.emplace(entry.key, entries_.begin());
    return entry.value;
  }

  // Forgets values until the rest weigh at most `limit`. The latest always stays.
  void Trim(int64_t limit) {
    while (weight_ > limit && entries_.size() > 1) {
      weight_ -= entries_.back().weight;
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

  int64_t weight() const { return weight_; }

 private:
  struct Entry {
    std::string key;
    Value value;
    int64_t weight;
  };
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
  int64_t weight_ = 0;
};

}  // namespace whet
