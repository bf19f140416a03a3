#include "measure/harness/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace whet {

int64_t UsableMemoryBytes() {
  static const int64_t kBytes =
      std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize(),
                        CgroupMemoryBytes("/proc/self/cgroup", "/sys/fs/cgroup"));
  return kBytes;
}

int64_t CgroupMemoryBytes(const std::string& membership_path, const std::string& root) {
  int64_t lowest = INT64_MAX;
  std::ifstream membership(membership_path);
  for (std::string line; std::getline(membership, line);) {
    // ID:CONTROLLERS:GROUP, with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const char* file = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
    // A container may have its own group mounted as the root, so missing folders are passed over.
    for (std::string group = fields[2];; group.resize(group.rfind('/'))) {
      int64_t bytes = 0;
      std::ifstream limit(Cat(root, "/", fields[1], group, "/", file));
      if (limit >> bytes && bytes > 0) lowest = std::min(lowest, bytes);
      if (group.find('/') == std::string::npos) break;
    }
  }
  return lowest;
}

}  // namespace whet
