#include "compiler/artifact/kernel_code.h"

#include <atomic>
#include <thread>

#include "compiler/artifact/device/compile.h"
#include "compiler/runtime/cpu.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {

absl::StatusOr<KernelCode> CompileSchedule(const Program& workload, const Schedule& schedule,
                                           const Target& target, const std::string& symbol,
                                           const RowStrides& row_strides) {
  KernelCode code;
  if (schedule.IsGenerated()) {
    WHET_ASSIGN_OR_RETURN(code.kernel,
                          CompileKernel(workload, schedule, target, symbol, row_strides));
    WHET_RETURN_IF_ERROR(CheckSelfContained(code.kernel));
    return code;
  }
  if (!row_strides.empty()) return BadInput("libraries cannot take strided tensors");
  if (IsDeviceBackend(schedule.backend)) return CompileForDevice(workload, schedule);
  WHET_ASSIGN_OR_RETURN(code.library, MakeLibraryCall(workload, schedule));
  for (const auto& [tensor, prepack] : code.library->arguments) {
    code.kernel.arguments.push_back({tensor, prepack});
  }
  return code;
}

void BuildInParallel(size_t count, int threads, absl::FunctionRef<void(size_t)> build) {
  std::atomic<size_t> next = 0;
  const auto build_some = [&] {
    for (size_t i = next++; i < count; i = next++) build(i);
  };
  const size_t used = std::min<size_t>(threads > 0 ? threads : WhetUsableCpus(), count);
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < used) helpers.emplace_back(build_some);
  build_some();
}

}  // namespace whet
