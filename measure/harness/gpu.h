// The one GPU that a measuring process uses. It stays open until the process ends.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "compiler/runtime/cuda/calls.h"

namespace whet {

using DeviceContext = std::shared_ptr<WhetDeviceContext>;

// Safe to use from several threads.
class Gpu {
 public:
  // The first call opens the first GPU that has this Target::gpu, and later ones give the same
  // answer. They fail if that GPU has another name.
  static absl::StatusOr<Gpu*> Open(const std::string& name);

  // With weights and kernels of its own.
  absl::StatusOr<std::shared_ptr<WhetDevice>> NewDevice() const;
  // The tables must outlive it, and may have no constants.
  absl::StatusOr<DeviceContext> NewContext(const WhetDeviceTables& tables) const;

  // Aligned to 256 bytes.
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t bytes);
  absl::Status Upload(std::span<const std::byte> from, std::byte* to);
  absl::Status Download(const std::byte* from, std::span<std::byte> to);

  // Waits for the context's steps. Fails with DataLoss if a lookup has left its range.
  absl::Status Finish(WhetDeviceContext* context);

  // A fault in a kernel makes every later call of the driver fail in this process. If that is the
  // cause of `failure`, this prints it and ends the process, so that the worker blames what was
  // running and starts another. Otherwise it returns `failure`.
  absl::Status ExitIfLost(absl::Status failure);
  // The same whatever the cause, for a run that is being timed.
  static void ExitUnlessOk(const absl::Status& status);

 private:
  Gpu() = default;
  absl::Status Start(const std::string& name);
  absl::Status Copy(WhetLaunchKind kind, void* to, const void* from, size_t bytes);

  std::string name_;
  int ordinal_ = 0;
  std::shared_ptr<WhetDevice> device_;
  std::shared_ptr<std::byte> probe_;  // One byte.
  absl::Mutex mutex_;                 // Guards the use of the context.
  DeviceContext context_;
};

}  // namespace whet
