#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "measure/harness/callable.h"
#include "measure/harness/lru_cache.h"

namespace whet {

// BuildStridedSchedule, or a test's stand-in that makes faulty kernels. Called from several
// threads.
using Builder = std::function<decltype(BuildStridedSchedule)>;

// Builds kernels, and keeps a bounded number of those that will be asked for again: a search comes
// back to its best schedules, and whole models are made of them. Safe to use from several threads.
class KernelCache {
 public:
  struct Order {
    // Equal for orders that give the same code, which does not depend on sizes.
    std::string Key() const;

    std::string_view text;  // Of `workload`.
    const Program& workload;
    const Space& space;
    const Target& target;
    std::string_view schedule;
    RowStrides row_strides;
  };

  explicit KernelCache(Builder builder) : builder_(std::move(builder)) {}

  absl::StatusOr<Callable> Build(const Order& order);
  void Keep(const Order& order, const Callable& code) { KeepAs(order.Key(), code); }

  // Builds and keeps a program without symbols that runs once, such as a prepack graph.
  absl::StatusOr<Callable> BuildOneOff(const Program& program, const Target& target);

 private:
  std::optional<Callable> Kept(const std::string& key);
  void KeepAs(std::string key, const Callable& code);

  Builder builder_;
  std::mutex mutex_;  // Guards the kernels.
  LruCache<Callable> kernels_;
};

}  // namespace whet
