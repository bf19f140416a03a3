#include "measure/harness/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "compiler/runtime/cpu.h"

namespace whet {

int64_t UsableMemoryBytes() {
  const auto limit_of = [](const char* folder) -> double {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      double bytes = 0;
      if (std::ifstream(std::string(folder) + file) >> bytes && bytes > 0) return bytes;
    }
    return INFINITY;
  };
  static const auto kBytes = static_cast<int64_t>(
      std::min<double>(sysconf(_SC_PHYS_PAGES) * getpagesize(),
                       WhetCgroupLimit("/proc/self/cgroup", "/sys/fs/cgroup", "memory", limit_of)));
  return kBytes;
}

}  // namespace whet
