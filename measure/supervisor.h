#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "measure/child.h"
#include "measure/harness/host_memory.h"
#include "proto/whet.pb.h"

namespace whet {

// Limits on a child's resident memory.
struct MemoryLimits {
  // Above this it is ended at once.
  int64_t most_bytes = UsableMemoryBytes() / 4 * 3;
  // If it has this much more after a lease than its caches explain, it is not given another.
  int64_t most_growth_bytes = std::min<int64_t>(UsableMemoryBytes() / 8, 512 << 20);
};

// Has leases measured by a child, and replaces the child when it crashes, hangs or grows. The
// schedule or model to blame gets a typed failure, and the rest of its lease is measured without
// it. None is blamed for a child that is killed or stopped from outside. Use it from one thread.
class Supervisor {
 public:
  explicit Supervisor(MemoryLimits limits = {}) : limits_(limits) {}

  // Confines children from now on.
  void UseCores(const std::vector<int>& cores);

  // Asks `wanted` several times a second, and fails with Cancelled once it says no. The only other
  // failure is that no child can be started.
  absl::StatusOr<v1::Results> Measure(const v1::Lease& lease, const std::function<bool()>& wanted);

  // Ends the child, which frees all that it has cached.
  void EndChild() { child_.reset(); }

  int children_started() const { return children_started_; }

 private:
  struct Attempt;
  enum class Ending : uint8_t;

  absl::StatusOr<Attempt> Try(const v1::Lease& lease, bool one_at_a_time,
                              const std::function<bool()>& wanted);
  absl::StatusOr<Ending> Watch(const Child& child, const std::function<bool()>& wanted) const;

  MemoryLimits limits_;
  std::vector<int> cores_;  // Empty for those of the calling thread.
  std::unique_ptr<Child> child_;
  int children_started_ = 0;
};

}  // namespace whet
