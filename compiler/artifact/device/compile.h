#pragma once

#include "absl/status/statusor.h"
#include "compiler/artifact/kernel_code.h"

namespace whet {

// As CompileSchedule, for a schedule whose backend IsDeviceBackend.
absl::StatusOr<KernelCode> CompileForDevice(const Program& workload, const Schedule& schedule);

}  // namespace whet
