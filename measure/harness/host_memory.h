#pragma once

#include <cstdint>

namespace whet {

// The machine's physical memory, or the limit of this process's cgroup if that is lower.
int64_t UsableMemoryBytes();

}  // namespace whet
