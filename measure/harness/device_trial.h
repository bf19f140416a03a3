// Runs one workload's code on a GPU, for a harness whose buffers are on the host.
//
// Each argument has a copy on the device, between margins of poison: there are no guard pages
// there. A run that is to be checked uploads all and downloads all. A run that is timed does
// neither, since in a model a copy is a step of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/kernel_code.h"
#include "measure/harness/gpu.h"

namespace whet {

// `arguments` has a pointer to the host's memory for each of Kernel::arguments. Not thread-safe.
class DeviceTrial {
 public:
  // Compiles the kernels, and has the libraries load theirs.
  static absl::StatusOr<std::shared_ptr<DeviceTrial>> Make(const KernelCode& code,
                                                           const Sizes& sizes,
                                                           std::span<void* const> arguments);

  // Leaves the host's buffers as a kernel of the CPU would, so one that changes a read-only operand
  // crashes here. A lookup that leaves its range is a failure unless `lookups_may_fail`.
  absl::Status Run(std::span<void* const> arguments, bool lookups_may_fail);

  // The time that one run adds to a graph of many, with the device waited for. Ends the process if
  // a run fails, as a crash would. REQUIRES: Run has succeeded.
  double SampleUs(std::span<void* const> arguments);

  // Of its backend, as from InstalledDeviceLibrary.
  const std::string& library_version() const { return library_version_; }

 private:
  // One of Kernel::arguments, or a temporary.
  struct Buffer {
    int64_t bytes = 0;
    std::shared_ptr<std::byte> memory;  // With its margins. Null for the host's side of a copy.
  };

  DeviceTrial() = default;
  absl::Status Prepare(const KernelCode& code, const Sizes& sizes);
  absl::Status UploadAll(std::span<void* const> arguments);
  absl::Status DownloadAll(std::span<void* const> arguments);
  absl::Status Repeat(int runs);
  double MeanRunUs(int runs);

  Gpu* gpu_ = nullptr;
  std::string library_version_;
  std::vector<uint64_t> image_;  // Begins with the WhetDeviceCall.
  WhetDeviceTables tables_ = {};
  std::vector<Buffer> buffers_;
  std::vector<int64_t> sizes_;
  std::vector<void*> pointers_;  // As WhetCall::arguments.
  std::vector<void*> uploaded_;  // The arguments whose values the device has, for timing.
  int runs_in_sample_ = 0;
  DeviceContext context_;
};

}  // namespace whet
