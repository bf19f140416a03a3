// Shares the rows of a kernel among the blocks and threads of a GPU.
#pragma once

#include <llvm/IR/Module.h>

#include <set>
#include <string>

#include "compiler/schedule/lowering/device_kernel.h"

namespace whet {

// Adds an entry with the parameters that ptx.h lists.
void EmitDeviceKernel(llvm::Module& module, const DeviceKernel& kernel,
                      const std::set<std::string>& symbols, const std::string& name);

}  // namespace whet
