// What cuBLASLt and cuDNN can compute: the patterns of the CPU's libraries, narrowed to the
// operands that these take as they are.
#pragma once

#include <optional>

#include "compiler/backends/device/device_program.h"

namespace whet::device {

// A product with a factor, a bias and an added tensor. What else follows it is left to a kernel.
std::optional<DeviceProgram> MatchProduct(const Program& workload);

// The sums alone, and a kernel for whatever follows them.
std::optional<DeviceProgram> MatchConvolution(const Program& workload);

std::optional<DeviceProgram> MatchMaxPool(const Program& workload);
std::optional<DeviceProgram> MatchAveragePool(const Program& workload);
std::optional<DeviceProgram> MatchSoftmax(const Program& workload);
// Along the last dimensions. A kernel applies the scale and the shift.
std::optional<DeviceProgram> MatchNormalization(const Program& workload);

}  // namespace whet::device
