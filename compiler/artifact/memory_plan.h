#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace whet {

inline constexpr int64_t kCacheLine = 64;
constexpr int64_t WholeLines(int64_t bytes) {
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<int64_t> offsets;  // One for each buffer. Like `bytes`, multiples of kCacheLine.
  int64_t bytes = 0;
};

// Lays buffers out so that those in use at the same step do not overlap.
//
// A buffer goes where memory was most recently freed, which is likely still in cache, in
// preference to where it fits most tightly. The total grows only when no gap is large enough.
MemoryPlan PlanMemory(std::span<const Lifetime> buffers);

struct SegmentPlan {
  std::vector<int> segments;  // One for each buffer.
  int count = 0;
};

// For buffers whose sizes are not known: each gets a segment to itself for as long as it is in use,
// so that a run can grow that without moving anything else. Buffers that follow each other in one
// segment are of about the same `bytes`, which are those of a typical run.
SegmentPlan PlanSegments(std::span<const Lifetime> buffers);

}  // namespace whet
