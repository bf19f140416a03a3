#include "measure/harness/gpu.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/backends/installed_device.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status DeviceFailure(const whet_status& status) {
  return status.code == WHET_OUT_OF_RESOURCES ? absl::ResourceExhaustedError(status.message)
                                              : absl::FailedPreconditionError(status.message);
}

absl::Status WaitFor(WhetDeviceContext* context) {
  const WhetCall* out_of_range = nullptr;
  whet_status status{};
  if (kWhetDeviceFunctions.finish(context, &out_of_range, &status)) return absl::OkStatus();
  return out_of_range != nullptr ? absl::DataLossError("a valid lookup failed")
                                 : DeviceFailure(status);
}

}  // namespace

absl::StatusOr<Gpu*> Gpu::Open(const std::string& name) {
  static auto* const kGpu = new Gpu;
  static const auto* const kStarted = new absl::Status(kGpu->Start(name));
  WHET_RETURN_IF_ERROR(*kStarted);
  if (name == kAnyGpu || name == kGpu->name_) return kGpu;
  return BadInput("this process measures on the GPU ", kGpu->name_, ", and not on ", name);
}

absl::Status Gpu::Start(const std::string& name) {
  WHET_ASSIGN_OR_RETURN(const std::vector<std::string> names, InstalledGpus());
  const auto found = name == kAnyGpu ? names.begin() : std::ranges::find(names, name);
  if (found == names.end()) {
    return BadInput("this machine has no GPU ", name, ", only ", absl::StrJoin(names, ", "));
  }
  name_ = *found;
  ordinal_ = static_cast<int>(found - names.begin());
  static constexpr WhetDeviceTables kNoCalls = {};
  WHET_ASSIGN_OR_RETURN(device_, NewDevice());
  WHET_ASSIGN_OR_RETURN(context_, NewContext(kNoCalls));
  WHET_ASSIGN_OR_RETURN(probe_, Allocate(1));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<WhetDevice>> Gpu::NewDevice() const {
  whet_status status{};
  WhetDevice* device = kWhetDeviceFunctions.create(ordinal_, &status);
  if (device == nullptr) return DeviceFailure(status);
  return std::shared_ptr<WhetDevice>(device, kWhetDeviceFunctions.destroy);
}

absl::StatusOr<DeviceContext> Gpu::NewContext(const WhetDeviceTables& tables) const {
  whet_status status{};
  WhetDeviceContext* context =
      kWhetDeviceFunctions.create_context(device_.get(), &tables, nullptr, false, &status);
  if (context == nullptr) return DeviceFailure(status);
  return DeviceContext(context, kWhetDeviceFunctions.destroy_context);
}

absl::StatusOr<std::shared_ptr<std::byte>> Gpu::Allocate(size_t bytes) {
  const auto resize = [this](WhetMapping memory, size_t size) -> absl::StatusOr<WhetMapping> {
    const absl::MutexLock lock(&mutex_);
    whet_status status{};
    if (kWhetDeviceFunctions.resize(context_.get(), &memory, size, &status)) return memory;
    return DeviceFailure(status);
  };
  WHET_ASSIGN_OR_RETURN(const WhetMapping memory, resize({}, bytes));
  return std::shared_ptr<std::byte>(reinterpret_cast<std::byte*>(memory.data),
                                    [=](std::byte*) { resize(memory, 0).IgnoreError(); });
}

absl::Status Gpu::Copy(WhetLaunchKind kind, void* to, const void* from, size_t bytes) {
  const absl::MutexLock lock(&mutex_);
  WhetDeviceCopy(context_.get(), kind, to, from, bytes);
  return WaitFor(context_.get());
}

absl::Status Gpu::Upload(std::span<const std::byte> from, std::byte* to) {
  return ExitIfLost(Copy(kWhetUpload, to, from.data(), from.size()));
}

absl::Status Gpu::Download(const std::byte* from, std::span<std::byte> to) {
  return ExitIfLost(Copy(kWhetDownload, to.data(), from, to.size()));
}

absl::Status Gpu::Finish(WhetDeviceContext* context) { return ExitIfLost(WaitFor(context)); }

absl::Status Gpu::ExitIfLost(absl::Status failure) {
  std::byte value{};
  if (!failure.ok() && !Copy(kWhetDownload, &value, probe_.get(), 1).ok()) ExitUnlessOk(failure);
  return failure;
}

void Gpu::ExitUnlessOk(const absl::Status& status) {
  if (status.ok()) return;
  std::fputs(Cat(status.message(), "\n").c_str(), stderr);
  _exit(1);
}

}  // namespace whet
