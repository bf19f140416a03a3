// Where a model runs before anything is measured. The figures are rough, and err towards the host.
#include <algorithm>
#include <utility>

#include "compiler/graph/planning/device_options.h"
#include "compiler/schedule/device.h"

namespace whet {
namespace {

// What a workload computes, and what it moves if each stage is stored.
struct Effort {
  Effort(const Program& workload, const Sizes& sizes)
      : operations(CountOperations(workload, sizes)) {
    const auto bytes_of = [&](const Tensor& tensor) {
      return ByteSize(tensor.type) *
             static_cast<double>(ElementCount(tensor.shape).Evaluate(sizes));
    };
    result_bytes = bytes_of(workload.stages.back().tensor);
    for (const Stage& stage : workload.stages) bytes += bytes_of(stage.tensor);
    // A gather reads little of its table.
    const double most = 4 * operations + bytes;
    for (const Operand& operand : workload.operands)
      bytes += std::min(bytes_of(operand.tensor), most);
  }

  double operations;
  double bytes = 0;
  double result_bytes = 0;
};

double RoughHostUs(const Workload& workload, const Sizes& sizes, int threads) {
  constexpr double kOperationsPerUs = 70e3;  // Of one core.
  constexpr double kBytesPerUs = 60e3;
  constexpr double kCallUs = 0.2;
  const Effort effort(workload.program, sizes);
  return kCallUs + effort.operations / (kOperationsPerUs * threads) + effort.bytes / kBytesPerUs;
}

// Whether cuBLAS or cuDNN would need a kernel after it, judged by the last operator alone.
bool LeavesEpilogue(const Workload& workload) {
  const Op last = workload.program.stages.back().body->op;
  return !IsReduction(last) && (last != Op::kAdd || workload.backend != kCublasBackend);
}

}  // namespace

double RoughDeviceUs(const Workload& workload, const Sizes& sizes) {
  constexpr double kCopyUs = 20;  // With the wait for the device that goes with it.
  constexpr double kCopiedBytesPerUs = 10e3;
  constexpr double kLaunchUs = 3;
  constexpr double kBytesPerUs = 1e6;
  constexpr double kGeneratedOperationsPerUs = 2e6;
  const Effort effort(workload.program, sizes);
  if (IsCopyBackend(workload.backend)) return kCopyUs + effort.result_bytes / kCopiedBytesPerUs;
  const double moving_us = effort.bytes / kBytesPerUs;
  const double generated_us = kLaunchUs * static_cast<double>(workload.program.stages.size()) +
                              std::max(moving_us, effort.operations / kGeneratedOperationsPerUs);
  const bool has_products = HasProducts(workload.program);
  if (workload.backend == kCudaBackend) {
    // A thread waits for each term of a deep product in turn.
    const bool is_deep = has_products && effort.operations > 16 * effort.result_bytes;
    return generated_us + (is_deep ? 2 * kLaunchUs : 0);
  }
  // Pools and the like gain little from a library, so only a trial gives them to one.
  if (!has_products) return 1.1 * generated_us + 1;
  const double operations_per_us = workload.backend == kCublasBackend ? 20e6 : 15e6;
  const double epilogue_us = kLaunchUs + 2 * effort.result_bytes / kBytesPerUs;
  return kLaunchUs + 1 + std::max(moving_us, effort.operations / operations_per_us) +
         (LeavesEpilogue(workload) ? epilogue_us : 0);
}

Cover PlaceOnDevice(const Alternatives& alternatives, const Cover& host,
                    const std::vector<bool>& refuted) {
  constexpr double kLastResortUs = 1e9;
  constexpr double kMisplacedUs = 0.5;
  std::vector<bool> on_host(alternatives.options.size());
  for (const int option : host) on_host[option] = true;
  std::vector<std::optional<double>> points_us(alternatives.points.size());
  std::vector<double> costs(alternatives.options.size(), kUnavailable);
  for (int i = 0; i < std::ssize(costs); ++i) {
    const Option& option = alternatives.options[i];
    const Workload* workload = alternatives.WorkloadOf(i);
    const bool on_device = workload != nullptr && IsDeviceBackend(workload->backend) &&
                           (refuted.empty() || !refuted[option.step->workload]);
    if (!on_device && !on_host[i]) continue;
    costs[i] = (option.last_resort ? kLastResortUs : 0) + kMisplacedUs * option.misplaced;
    for (const auto& [point, weight] : option.points) {
      const Sizes& sizes = alternatives.points[point].sizes;
      std::optional<double>& us = points_us[point];
      if (!us) {
        us = on_device ? RoughDeviceUs(*workload, sizes)
                       : RoughHostUs(*workload, sizes, alternatives.threads);
      }
      costs[i] += weight * *us;
    }
  }
  std::optional<Cover> cover = CheapestCover(alternatives.problem, costs);
  return cover && CostOf(*cover, costs) < CostOf(host, costs) ? *std::move(cover) : host;
}

}  // namespace whet
