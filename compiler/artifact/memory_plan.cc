#include "compiler/artifact/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

namespace whet {
namespace {

// Memory counts as cold once this many other buffers have been freed after it.
constexpr int kWarmBuffers = 8;

class Arena {
 public:
  int64_t Take(int64_t bytes) {
    std::optional<int64_t> offset = WarmPlace(bytes);
    if (!offset) offset = TightestPlace(bytes);
    used_.emplace(*offset, *offset + bytes);
    size_ = std::max(size_, *offset + bytes);
    return *offset;
  }

  void Free(int64_t offset) {
    used_.erase(offset);
    freed_.push_back(offset);
  }

  int64_t size() const { return size_; }

 private:
  std::optional<int64_t> WarmPlace(int64_t bytes) const {
    for (size_t age = 1; age <= std::min<size_t>(kWarmBuffers, freed_.size()); ++age) {
      const int64_t warm = freed_[freed_.size() - age];
      const auto next = used_.upper_bound(warm);
      const int64_t begin = next == used_.begin() ? 0 : std::prev(next)->second;
      const int64_t end = next == used_.end() ? size_ : next->first;
      if (begin > warm || end - begin < bytes) continue;
      // Either end of the gap keeps the rest of it in one piece. Take the one nearer the warm part.
      return warm - begin <= std::abs(end - bytes - warm) ? begin : end - bytes;
    }
    return std::nullopt;
  }

  int64_t TightestPlace(int64_t bytes) const {
    std::optional<std::pair<int64_t, int64_t>> best;  // Size and offset.
    int64_t begin = 0;
    for (const auto& [next_begin, next_end] : used_) {
      const std::pair gap(next_begin - begin, begin);
      if (gap.first >= bytes && (!best || gap < *best)) best = gap;
      begin = next_end;
    }
    return best ? best->second : begin;
  }

  std::map<int64_t, int64_t> used_;  // From begin to end.
  std::vector<int64_t> freed_;
  int64_t size_ = 0;
};

std::vector<size_t> InOrderOfFirstUse(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  // Of those that start together, the longest lived go first, so that they get the lowest offsets.
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(buffers[i].first, -buffers[i].last); });
  return order;
}

// A position in `free`, which lists segments in the order in which they were freed. It is the
// warmest that is large enough and not twice too large, or else the largest that is too small.
std::optional<size_t> ChooseSegment(const std::vector<int>& free, const std::vector<int64_t>& sizes,
                                    int64_t bytes) {
  std::optional<size_t> smaller;
  for (size_t i = free.size(); i-- > 0;) {
    const int64_t size = sizes[free[i]];
    if (size >= bytes && size / 2 <= bytes) return i;
    if (size < bytes && (!smaller || size > sizes[free[*smaller]])) smaller = i;
  }
  return smaller;
}

}  // namespace

MemoryPlan PlanMemory(std::span<const Lifetime> buffers) {
  MemoryPlan plan{.offsets = std::vector<int64_t>(buffers.size())};
  Arena arena;
  std::multimap<int, int64_t> offsets_by_last;
  for (const size_t i : InOrderOfFirstUse(buffers)) {
    while (!offsets_by_last.empty() && offsets_by_last.begin()->first < buffers[i].first) {
      arena.Free(offsets_by_last.extract(offsets_by_last.begin()).mapped());
    }
    if (buffers[i].bytes == 0) continue;
    plan.offsets[i] = arena.Take(WholeLines(buffers[i].bytes));
    offsets_by_last.emplace(buffers[i].last, plan.offsets[i]);
  }
  plan.bytes = arena.size();
  return plan;
}

SegmentPlan PlanSegments(std::span<const Lifetime> buffers) {
  SegmentPlan plan{.segments = std::vector<int>(buffers.size())};
  std::vector<int64_t> sizes;
  std::vector<int> free;
  std::multimap<int, int> segments_by_last;
  for (const size_t i : InOrderOfFirstUse(buffers)) {
    while (!segments_by_last.empty() && segments_by_last.begin()->first < buffers[i].first) {
      free.push_back(segments_by_last.extract(segments_by_last.begin()).mapped());
    }
    if (buffers[i].bytes == 0) continue;
    int& segment = plan.segments[i];
    if (const std::optional<size_t> chosen = ChooseSegment(free, sizes, buffers[i].bytes)) {
      segment = free[*chosen];
      free.erase(free.begin() + static_cast<std::ptrdiff_t>(*chosen));
    } else {
      segment = plan.count++;
      sizes.push_back(0);
    }
    sizes[segment] = std::max(sizes[segment], buffers[i].bytes);
    segments_by_last.emplace(buffers[i].last, segment);
  }
  return plan;
}

}  // namespace whet
