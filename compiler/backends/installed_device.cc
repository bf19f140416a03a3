#include "compiler/backends/installed_device.h"

#include <array>

#include "compiler/runtime/cuda/probe.h"
#include "compiler/schedule/device.h"

namespace whet {

absl::StatusOr<std::vector<std::string>> InstalledGpus() {
  std::vector<std::string> names;
  const auto add = [](void* state, const char* name) {
    static_cast<decltype(names)*>(state)->push_back(GpuName(name));
  };
  whet_status status{};
  if (!WhetVisitGpus(add, &names, &status)) return absl::NotFoundError(status.message);
  return names;
}

absl::StatusOr<std::string> InstalledDeviceLibrary(std::string_view backend) {
  const WhetLaunchKind kind = backend == kCublasBackend  ? kWhetCublasLaunch
                              : backend == kCudnnBackend ? kWhetCudnnLaunch
                                                         : kWhetKernelLaunch;
  std::array<char, 64> version = {};
  whet_status status{};
  if (!WhetDeviceVersion(kind, version.data(), version.size(), &status)) {
    return absl::NotFoundError(status.message);
  }
  return std::string(version.data());
}

}  // namespace whet
