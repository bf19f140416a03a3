// Compiles kernels for a GPU, through LLVM's NVPTX back end. Needs nothing of CUDA.
#pragma once

#include <set>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/schedule/lowering/device_kernel.h"

namespace whet {

// The name of the entry for the kernel at this position.
std::string PtxEntry(size_t kernel);

// A module that stands alone, for compute capability 7.5 and up. An entry takes a pointer for each
// of its kernel's Tensors, the value of each of `symbols`, and the flag of runtime/cuda/tables.h.
// The same arguments give the same text. Safe to call from several threads.
absl::StatusOr<std::string> CompileToPtx(std::span<const DeviceKernel> kernels,
                                         const std::set<std::string>& symbols);

}  // namespace whet
