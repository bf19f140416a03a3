// What a GPU is asked to do for a workload: a few launches, in order. Needs neither LLVM nor CUDA.
//
// A library computes what it can of a workload, and a generated kernel after it does the rest. So a
// library takes a layer with any epilogue, and NaN is treated as it is on the CPU.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/backends/library_call.h"
#include "compiler/schedule/lowering/device_kernel.h"

namespace whet {

// A tensor that is neither the workload's own nor packed lasts only as long as the launches.
struct DeviceProgram {
  // The schedule's backend says of which library.
  struct Call {
    LibraryCall call;
    int algorithm = 0;
    double epsilon = 0;  // Of a kWhetNormalize.
  };
  // The schedule's backend says which of the two is on the host.
  struct Copy {
    Tensor to;
    Tensor from;
  };

  std::vector<std::variant<DeviceKernel, Call, Copy>> launches;
  // Constants that kernels read in another order than the workload has them in.
  std::vector<LibraryCall::Argument> packed;
};

// As LibrarySchedules, for a backend that IsDeviceBackend. The first is the default.
std::vector<Schedule> DeviceSchedules(const Program& workload, std::string_view backend);

// Fails unless `schedule` is one of those. Safe on any schedule.
absl::StatusOr<DeviceProgram> LowerForDevice(const Program& workload, const Schedule& schedule);

}  // namespace whet
