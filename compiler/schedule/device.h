// The backends that run on a GPU, and the targets that their records are stored under.
#pragma once

#include <string>
#include <string_view>

#include "compiler/schedule/target.h"

namespace whet {

// Generated code. Any of the next two brings it along, for what lies between their calls.
inline constexpr char kCudaBackend[] = "cuda";
inline constexpr char kCublasBackend[] = "cublas";
inline constexpr char kCudnnBackend[] = "cudnn";
// Copies to the device and back. Users do not name these. The workload of one says what is copied,
// and may change its layout on the device.
inline constexpr char kUploadBackend[] = "upload";
inline constexpr char kDownloadBackend[] = "download";

// A Target::gpu that stands for whichever there is.
inline constexpr char kAnyGpu[] = "any";

inline bool IsCopyBackend(std::string_view backend) {
  return backend == kUploadBackend || backend == kDownloadBackend;
}

// Whether it is one of the five above.
inline bool IsDeviceBackend(std::string_view backend) {
  return backend == kCudaBackend || backend == kCublasBackend || backend == kCudnnBackend ||
         IsCopyBackend(backend);
}

// The name under which a worker reports the version of what the backend needs.
inline std::string LibraryOf(std::string_view backend) {
  return std::string(IsCopyBackend(backend) ? kCudaBackend : backend);
}

inline Target WithoutGpu(Target target) {
  target.gpu.clear();
  return target;
}

// What runs on the CPU is recorded without the GPU, so those records serve with any GPU or none.
inline Target TargetFor(std::string_view backend, const Target& target) {
  return IsDeviceBackend(backend) ? target : WithoutGpu(target);
}

// A device's name as a Target::gpu: "NVIDIA H100 80GB HBM3" gives "h100-80gb-hbm3".
std::string GpuName(std::string_view device);

}  // namespace whet
