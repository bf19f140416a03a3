#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "measure/callable.h"
#include "measure/harness.h"
#include "measure/lru_cache.h"
#include "measure/progress.h"
#include "proto/whet.pb.h"

namespace whet {

// BuildSchedule, or a test's stand-in that makes faulty kernels. Called from several threads.
using Builder = std::function<decltype(BuildSchedule)>;

// Measures leases in this process, which a faulty candidate may therefore end. It remembers the
// operands, references and kernels of recent leases, since a search comes back to them.
class Laboratory {
 public:
  Laboratory(Builder builder, Progress& progress);
  ~Laboratory();

  // Builds all schedules on all of the process's cores. Then, with nothing else running, checks
  // each against the reference and times the right ones in alternation with the incumbent.
  v1::Results Measure(const v1::Lease& lease);

 private:
  struct Subject;
  class Round;

  absl::StatusOr<Subject*> SubjectOf(const v1::Lease& lease);
  absl::StatusOr<WhetPool*> PoolOf(int threads);

  Builder builder_;
  Progress& progress_;
  Target machine_;
  LruCache<std::unique_ptr<Subject>> subjects_;
  std::map<int, std::shared_ptr<WhetPool>> pools_;  // By their number of threads.
};

// The most memory that a laboratory keeps between leases, unless a single workload needs more.
int64_t LaboratoryCacheBytes();

}  // namespace whet
