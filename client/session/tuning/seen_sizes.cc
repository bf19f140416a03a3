#include "client/session/tuning/seen_sizes.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

namespace whet::session {
namespace {

constexpr size_t kSlotsPerBucket = 8;
constexpr size_t kBuckets = SeenSizes::kMostSizes / kSlotsPerBucket;
// Keeps a time that has faded for months from becoming 0.
constexpr double kLeastSeconds = 1e-9;

// One for all sessions, so that a fork can wait for it.
std::mutex slots_mutex;
[[maybe_unused]] const int kSlotsForkHandlers = pthread_atfork(
    [] { slots_mutex.lock(); }, [] { slots_mutex.unlock(); }, [] { slots_mutex.unlock(); });

uint64_t HashOfShapes(std::span<const whet_tensor> inputs) {
  uint64_t hash = 0;
  const auto add = [&](int64_t value) {
    hash = (hash ^ static_cast<uint64_t>(value)) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  };
  for (const whet_tensor& input : inputs) {
    add(input.rank);
    std::for_each_n(input.shape, input.rank, add);
  }
  return hash;
}

// The shares of the time, by sizes that are rounded to half an octave.
std::map<std::vector<int64_t>, double> RoughShares(std::span<const SeenSize> sizes) {
  double total = 0;
  for (const SeenSize& size : sizes) total += size.seconds;
  std::map<std::vector<int64_t>, double> shares;
  for (const SeenSize& size : sizes) {
    std::vector<int64_t> rough;
    for (const std::vector<int64_t>& shape : size.shapes) {
      for (const int64_t extent : shape) {
        rough.push_back(std::lround(2 * std::log2(std::max(static_cast<double>(extent), 0.5))));
      }
    }
    shares[rough] += size.seconds / total;
  }
  return shares;
}

}  // namespace

void SeenSizes::Add(std::span<const whet_tensor> inputs, std::chrono::nanoseconds time) {
  const uint64_t hash = HashOfShapes(inputs);
  const double seconds = std::max(std::chrono::duration<double>(time).count(), kLeastSeconds);
  const std::unique_lock lock(slots_mutex, std::try_to_lock);
  if (!lock) return;

  const auto bucket = std::span(slots_).subspan(hash % kBuckets * kSlotsPerBucket, kSlotsPerBucket);
  auto slot = std::ranges::find_if(
      bucket, [&](const Slot& each) { return each.hash == hash && each.own_runs > 0; });
  if (slot == bucket.end()) {
    slot = std::ranges::min_element(bucket, {}, &Slot::seconds);
    if (std::uniform_real_distribution<>(0, slot->seconds + seconds)(random_) < slot->seconds) {
      slot->seconds += seconds;
      return;
    }
    size_t length = 0;
    for (const whet_tensor& input : inputs) length += 1 + input.rank;
    slot->shapes.reserve(length);  // Only this can throw.
    slot->shapes.clear();
    for (const whet_tensor& input : inputs) {
      slot->shapes.push_back(input.rank);
      slot->shapes.insert(slot->shapes.end(), input.shape, input.shape + input.rank);
    }
    slot->hash = hash;
    slot->own_seconds = slot->own_runs = 0;
  }
  slot->seconds += seconds;
  slot->own_seconds += seconds;
  ++slot->own_runs;
}

std::vector<SeenSize> SeenSizes::List() const {
  std::vector<SeenSize> sizes;
  const std::lock_guard lock(slots_mutex);
  for (const Slot& slot : slots_) {
    if (slot.own_runs == 0) continue;
    SeenSize& size = sizes.emplace_back();
    size.seconds = slot.seconds;
    size.run_seconds = slot.own_seconds / slot.own_runs;
    for (auto rank = slot.shapes.begin(); rank != slot.shapes.end(); rank += 1 + *rank) {
      size.shapes.emplace_back(rank + 1, rank + 1 + *rank);
    }
  }
  return sizes;
}

void SeenSizes::Fade(double factor) {
  const std::lock_guard lock(slots_mutex);
  for (Slot& slot : slots_) {
    if (slot.own_runs > 0) slot.seconds = std::max(slot.seconds * factor, kLeastSeconds);
  }
}

double ShareMoved(std::span<const SeenSize> before, std::span<const SeenSize> after) {
  std::map<std::vector<int64_t>, double> earlier = RoughShares(before);
  double stayed = 0;
  for (const auto& [rough, share] : RoughShares(after)) stayed += std::min(share, earlier[rough]);
  return 1 - stayed;
}

}  // namespace whet::session
