#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "measure/harness/callable.h"
#include "measure/harness/lru_cache.h"

namespace whet {

// BuildSchedule, or a test's stand-in that makes faulty kernels. Called from several
// threads.
using Builder = std::function<decltype(BuildSchedule)>;

// Builds kernels, and keeps a bounded number of those that will be asked for again: a search comes
// back to its best schedules, and whole models are made of them. Safe to use from several threads.
class KernelCache {
 public:
  struct Request {
    // Equal for requests that give the same code, which does not depend on sizes.
    std::string Key() const;

    std::string_view text;  // Of `workload`.
    const Program& workload;
    const Space& space;
    const Target& target;
    std::string_view schedule;
    RowStrides row_strides;
  };

  explicit KernelCache(Builder builder) : builder_(std::move(builder)) {}

  absl::StatusOr<Callable> Build(const Request& request);
  void Keep(const Request& request, const Callable& code);

  // Runs the prepack graphs of whole models, and keeps their code too.
  OneOffRunner& packers() { return packers_; }

 private:
  Builder builder_;
  OneOffRunner packers_;
  absl::Mutex mutex_;
  LruCache<Callable> kernels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace whet
