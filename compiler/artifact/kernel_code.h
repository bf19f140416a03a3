// What computes one workload under one schedule: generated code, a call of a library, or work for a
// GPU.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/backends/library_call.h"
#include "compiler/codegen/jit.h"
#include "compiler/codegen/kernel.h"

namespace whet {

struct DeviceCode;  // In device/device_code.h.

struct KernelCode {
  bool IsGenerated() const { return !library && device == nullptr; }

  Kernel kernel;  // For a library call or a GPU it has arguments and nothing else.
  std::optional<LibraryCall> library;
  LoadedKernel loaded;  // Empty unless the generated code is in this process already.
  std::shared_ptr<const DeviceCode> device;  // Null unless it runs on a GPU.
};
using SharedCode = absl::StatusOr<std::shared_ptr<const KernelCode>>;

// As CompileKernel, but for a schedule of any backend. Only generated code takes row strides.
absl::StatusOr<KernelCode> CompileSchedule(const Program& workload, const Schedule& schedule,
                                           const Target& target, const std::string& symbol,
                                           const RowStrides& row_strides);

// Calls `build(i)` for each i below `count`, starting them in order. A `threads` of 0 means one for
// each CPU that the process may use.
void BuildInParallel(size_t count, int threads, absl::FunctionRef<void(size_t)> build);

}  // namespace whet
