// An old runtime cannot give Whet a whole If that captures the model's inputs. Whet then compiles
// each arm as a piece, and chooses between them with the kernel that the runtime offers to plug-ins
// for this purpose. So the CPU provider gets no node.
#pragma once

#include "client/provider/api.h"

namespace whet::provider {

// A registry that holds that kernel alone.
Ort::KernelRegistry MakeBranchKernelRegistry();

}  // namespace whet::provider
