#include "measure/harness/kernel_cache.h"

#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kKeptKernelBytes = 64 << 20;
// The memory of a kernel's description, and of the pages that its code only partly fills.
constexpr int64_t kOverheadBytes = 24 << 10;

}  // namespace

std::string KernelCache::Request::Key() const {
  std::string key = Cat(target.ToString(), "\n", schedule.size(), " ", schedule);
  for (const auto& [name, rows] : row_strides) {
    key += Cat(" ", name, " ", rows.row, " ", rows.stride);
  }
  return Cat(key, "\n", text);
}

absl::StatusOr<Callable> KernelCache::Build(const Request& request) {
  {
    const absl::MutexLock lock(&mutex_);
    if (const Callable* kept = kernels_.Find(request.Key())) return *kept;
  }
  WHET_ASSIGN_OR_RETURN(BuiltKernel built, builder_(request.workload, request.space, request.target,
                                                    request.schedule, request.row_strides));
  return Callable::Load(std::move(built));
}

void KernelCache::Keep(const Request& request, const Callable& code) {
  std::string key = request.Key();
  const int64_t bytes = kOverheadBytes + std::ssize(key) + 2 * std::ssize(code.kernel().object);
  const absl::MutexLock lock(&mutex_);
  kernels_.Insert(std::move(key), code, bytes);
  kernels_.Trim(kKeptKernelBytes);
}

}  // namespace whet
