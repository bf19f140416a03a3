#include "measure/rounds/lease_runner.h"

#include <malloc.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "measure/harness/cores.h"
#include "measure/harness/gpu.h"
#include "measure/harness/host_memory.h"
#include "measure/rounds/model_round.h"
#include "measure/rounds/schedule_round.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kMostLeaseBytes = 64 << 20;

// The most memory that is kept between leases, unless a single workload needs more.
int64_t KeptBytesLimit() { return std::min<int64_t>(UsableMemoryBytes() / 8, int64_t{3} << 30); }

// Texts are bounded by their parsers, and tensors by the machine's memory.
absl::Status CheckLeaseBounds(const v1::Lease& lease) {
  if (lease.ByteSizeLong() > kMostLeaseBytes) {
    return BadInput("a lease may have at most ", kMostLeaseBytes, " bytes");
  }
  if (lease.candidates_size() >= Progress::kSlots) {
    return BadInput("a lease may have at most ", Progress::kSlots - 1, " candidates");
  }
  if (lease.time_limit_ms() < 0 || lease.model_weight_bytes() < 0) {
    return BadInput("a lease's time limit and weight bytes cannot be negative");
  }
  return absl::OkStatus();
}

}  // namespace

// A workload at a size on a target.
struct LeaseRunner::PreparedWorkload {
  std::unique_ptr<Harness> harness;
  Space space;
};

LeaseRunner::LeaseRunner(Builder builder, Progress& progress)
    : kernel_cache_(std::move(builder)), progress_(progress), machine_(HostTarget()) {}

LeaseRunner::~LeaseRunner() = default;

v1::Results LeaseRunner::Measure(const v1::Lease& lease) {
  absl::StatusOr<v1::Results> results = Try(lease);
  if (lease.has_models()) malloc_trim(0);
  progress_.kept_bytes = workloads_.weight();
  if (results.ok()) return *std::move(results);
  v1::Results failure;
  failure.set_error(MessageOf(results.status()));
  return failure;
}

absl::StatusOr<v1::Results> LeaseRunner::Try(const v1::Lease& lease) {
  const int64_t start_ns = WhetNanoseconds();
  WHET_RETURN_IF_ERROR(CheckLeaseBounds(lease));
  WHET_ASSIGN_OR_RETURN(const Target target, ParseTarget(lease.target()));
  machine_.threads = static_cast<int>(AllowedCores().size());
  if (!CanRun(machine_, target) || target.threads > machine_.threads) {
    return BadInput("this worker is ", machine_.ToString(), ", and cannot run ", lease.target());
  }
  if (!target.gpu.empty()) WHET_RETURN_IF_ERROR(Gpu::Open(target.gpu).status());
  WHET_ASSIGN_OR_RETURN(WhetPool * pool, PoolOf(target.threads));
  const Bench bench = {kernel_cache_, progress_, target, pool, start_ns, lease.time_limit_ms()};
  if (lease.has_models()) return MeasureModels(bench, lease.models());
  WHET_ASSIGN_OR_RETURN(const PreparedWorkload* prepared, PrepareWorkload(lease, target));
  return MeasureSchedules(bench, lease, *prepared->harness, prepared->space);
}

absl::StatusOr<LeaseRunner::PreparedWorkload*> LeaseRunner::PrepareWorkload(const v1::Lease& lease,
                                                                            const Target& target) {
  const Sizes sizes(lease.sizes().begin(), lease.sizes().end());
  std::string key = Cat(lease.target(), "\n", absl::StrJoin(sizes, ",", absl::PairFormatter("=")),
                        "\n", lease.workload());
  if (const auto* prepared = workloads_.Find(key)) return prepared->get();

  absl::StatusOr<std::unique_ptr<Harness>> harness = Harness::Make(lease.workload(), sizes);
  WHET_RETURN_IF_ERROR(Annotate(harness.status(), "cannot measure the workload"));
  const int64_t bytes = (*harness)->footprint_bytes();
  const Space space((*harness)->workload(), sizes, target);
  auto prepared = std::make_unique<PreparedWorkload>(PreparedWorkload{*std::move(harness), space});
  PreparedWorkload* result = workloads_.Insert(std::move(key), std::move(prepared), bytes).get();
  workloads_.Trim(KeptBytesLimit());
  return result;
}

absl::StatusOr<WhetPool*> LeaseRunner::PoolOf(int threads) {
  std::shared_ptr<WhetPool>& pool = pools_[threads];
  if (pool == nullptr) pool.reset(WhetPoolCreate(threads), WhetPoolDestroy);
  if (pool == nullptr) return absl::ResourceExhaustedError("cannot start threads");
  return pool.get();
}

}  // namespace whet
