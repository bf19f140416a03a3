#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "measure/harness/kernel_cache.h"
#include "measure/harness/lru_cache.h"
#include "measure/rounds/progress.h"
#include "proto/whet.pb.h"

namespace whet {

// Measures leases in this process, which a faulty candidate may therefore end. It remembers the
// operands, references and kernels of recent leases, since a search comes back to them.
class LeaseRunner {
 public:
  LeaseRunner(Builder builder, Progress& progress);
  ~LeaseRunner();

  // Trusts nothing in the lease. Uses the cores that the process may use at the time.
  v1::Results Measure(const v1::Lease& lease);

 private:
  struct PreparedWorkload;

  absl::StatusOr<v1::Results> Try(const v1::Lease& lease);
  absl::StatusOr<PreparedWorkload*> PrepareWorkload(const v1::Lease& lease, const Target& target);
  absl::StatusOr<WhetPool*> PoolOf(int threads);

  KernelCache kernel_cache_;
  Progress& progress_;
  Target machine_;
  LruCache<std::unique_ptr<PreparedWorkload>> workloads_;
  std::map<int, std::shared_ptr<WhetPool>> pools_;  // By their number of threads.
};

}  // namespace whet
