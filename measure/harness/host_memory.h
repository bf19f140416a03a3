#pragma once

#include <cstdint>
#include <string>

namespace whet {

// The machine's physical memory, or the limit of this process's cgroup if that is lower.
int64_t UsableMemoryBytes();

// The tightest memory limit of the groups that `membership_path` lists in the format of
// /proc/self/cgroup, and of their ancestors under the mount point `root`. INT64_MAX if none.
int64_t CgroupMemoryBytes(const std::string& membership_path, const std::string& root);

}  // namespace whet
