#include "client/provider/branch_kernel.h"

#include <limits>

namespace whet::provider {

Ort::KernelRegistry MakeBranchKernelRegistry() {
  Ort::KernelDefBuilder builder;
  builder.SetOperatorType("If")
      .SetDomain("")
      .SetSinceVersion(1, std::numeric_limits<int>::max() - 1)
      .SetExecutionProvider(kName);
  const auto create = [](void*, const OrtKernelInfo* info, OrtKernelImpl** kernel) noexcept {
    return Ort::GetEpApi().CreateIfKernel(info, kernel);
  };
  Ort::KernelRegistry registry;
  Ort::ThrowOnError(registry.AddKernel(builder.Build(), create, nullptr));
  return registry;
}

}  // namespace whet::provider
