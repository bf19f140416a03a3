// Generated code on a GPU, which the backend `cuda` is.
//
// `direct` makes a kernel of each stage, with a thread for each element. `rows` shares reductions
// among `lanes` threads, and makes one kernel of a softmax or a normalisation.
#pragma once

#include <vector>

#include "compiler/backends/device/device_program.h"

namespace whet::device {

// False if it needs a function that generated code takes from the C library on a CPU.
bool CanGenerate(const Program& workload);

// A kernel for an element-wise stage that no trial chooses for.
DeviceKernel PlainKernel(Stage stage);

// These two require CanGenerate.
std::vector<Schedule> GeneratedSchedules(const Program& workload);
DeviceProgram LowerGenerated(const Program& workload, const Schedule& schedule);

}  // namespace whet::device
