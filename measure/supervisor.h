#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "measure/child.h"
#include "proto/whet.pb.h"

namespace whet {

// Has leases measured by a child, and replaces the child when it crashes, hangs or grows. The
// schedule to blame gets a typed failure, and the rest of its lease is measured without it.
// Use it from one thread.
class Supervisor {
 public:
  // A child whose resident memory is above the limit after a lease is not given another.
  explicit Supervisor(int64_t memory_limit_bytes = 2 * LaboratoryCacheBytes())
      : memory_limit_bytes_(memory_limit_bytes) {}

  // Asks `wanted` several times a second, and fails with Cancelled once it says no. The only other
  // failure is that no child can be started.
  absl::StatusOr<v1::Results> Measure(const v1::Lease& lease, const std::function<bool()>& wanted);

  int children_started() const { return children_started_; }

 private:
  struct Attempt;
  absl::StatusOr<Attempt> Try(const v1::Lease& lease, bool careful,
                              const std::function<bool()>& wanted);

  int64_t memory_limit_bytes_;
  std::unique_ptr<Child> child_;
  int children_started_ = 0;
};

}  // namespace whet
