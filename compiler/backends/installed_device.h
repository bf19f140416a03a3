// What this machine has of GPUs. Only a call of one of these loads anything of CUDA. If something
// is missing, the error is NotFound and says what to install.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// As targets name them, in the driver's order. A compiled model uses the first. Never empty.
absl::StatusOr<std::vector<std::string>> InstalledGpus();

// The name and version of what a backend of the GPU needs, as in "cuDNN 9.19.0". For generated code
// and copies that is the driver.
absl::StatusOr<std::string> InstalledDeviceLibrary(std::string_view backend);

}  // namespace whet
