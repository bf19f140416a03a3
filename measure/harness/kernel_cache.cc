#include "measure/harness/kernel_cache.h"

#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kKeptKernelBytes = 64 << 20;
// Of a kernel's description, and of the pages that its code only partly fills.
constexpr int64_t kOverheadBytes = 24 << 10;

}  // namespace

std::string KernelCache::Order::Key() const {
  std::string key = Cat(target.ToString(), "\n", schedule.size(), " ", schedule);
  for (const auto& [name, rows] : row_strides)
    key += Cat(" ", name, " ", rows.row, " ", rows.stride);
  return Cat(key, "\n", text);
}

absl::StatusOr<Callable> KernelCache::Build(const Order& order) {
  if (std::optional<Callable> kept = Kept(order.Key())) return *std::move(kept);
  WHET_ASSIGN_OR_RETURN(BuiltKernel built, builder_(order.workload, order.space, order.target,
                                                    order.schedule, order.row_strides));
  return Callable::Load(std::move(built));
}

absl::StatusOr<Callable> KernelCache::BuildOneOff(const Program& program, const Target& target) {
  std::string key = Cat("once on ", target.ToString(), "\n", ToString(program));
  if (std::optional<Callable> kept = Kept(key)) return *std::move(kept);
  WHET_ASSIGN_OR_RETURN(Kernel kernel, CompileOneOff(program, target, "one_off"));
  WHET_ASSIGN_OR_RETURN(Callable code, Callable::Load({.kernel = std::move(kernel)}));
  KeepAs(std::move(key), code);
  return code;
}

std::optional<Callable> KernelCache::Kept(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const Callable* code = kernels_.Find(key);
  return code != nullptr ? std::optional(*code) : std::nullopt;
}

void KernelCache::KeepAs(std::string key, const Callable& code) {
  const int64_t bytes = kOverheadBytes + std::ssize(key) + 2 * std::ssize(code.kernel().object);
  const std::lock_guard lock(mutex_);
  kernels_.Insert(std::move(key), code, bytes);
  kernels_.Trim(kKeptKernelBytes);
}

}  // namespace whet
