// What rounds of schedules and rounds of whole models have in common.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "measure/harness/kernel_cache.h"
#include "measure/rounds/progress.h"
#include "proto/whet.pb.h"

namespace whet {

// What a round has to work with, and its time limit.
struct Bench {
  // Whether `share` of the lease's time limit has passed. Never, if it has none.
  bool OutOfTime(double share = 1) const;
  // For BuildInParallel.
  int BuildThreads() const { return progress.build_one_at_a_time ? 1 : 0; }

  KernelCache& kernel_cache;
  Progress& progress;
  Target target;
  WhetPool* pool;
  int64_t start_ns;
  int64_t time_limit_ms;
};

// The limits are generous, so that a busy machine does not pass for a hang.
inline constexpr absl::Duration kBuildLimit = absl::Seconds(30);
// For something that has not been timed yet.
inline absl::Duration FirstRunLimit(double operations) {
  return absl::Seconds(12 + operations / 1e7);
}
inline absl::Duration RunLimit(double usual_us) {
  return absl::Seconds(2) + absl::Microseconds(100 * usual_us);
}

inline double MicrosecondsSince(int64_t start_ns) {
  return static_cast<double>(WhetNanoseconds() - start_ns + 1) / 1e3;
}

// The status's message as short ASCII, since it may quote a lease or a library.
std::string MessageOf(const absl::Status& status);

// Drops the samples too.
void SetFailure(v1::Measurement& result, v1::Measurement::Outcome outcome, const absl::Status& why);

// Each of a candidate's samples over the incumbent's beside it.
std::vector<double> RatiosOf(const v1::Measurement& candidate);

}  // namespace whet
