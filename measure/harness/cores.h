#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Reads a list such as "0,2-5".
absl::StatusOr<std::vector<int>> ParseCores(std::string_view text);

// The CPUs that the calling thread may run on, rising.
std::vector<int> AllowedCores();

// Fails, naming one, unless all of `cores` are among those.
absl::Status CheckAllowed(const std::vector<int>& cores);

// What some CPUs are worth for timing, which takes whole cores that are all alike.
struct CoreSupply {
  // One hardware thread of each core of the fastest kind, rising.
  std::vector<int> cores;
  // The other CPUs: one thread of each slower core, and then the threads that share a core.
  std::vector<int> spares;
  // How many threads the cgroup's quota lets run without a pause. At least 1.
  int quota = 1;
  // For each CPU of the machine, the lowest that is a thread of the same core.
  std::map<int, int> core_of;
};

// $WHET_SYSFS, which tests set, or else /sys.
std::string SysfsFolder();

// CPUs that `sysfs` says nothing about count as whole cores, all alike.
// REQUIRES: `cpus` is rising, and not empty.
CoreSupply SurveyCores(const std::vector<int>& cpus, const std::string& sysfs = SysfsFolder());

// Confines every thread of the process, and so those that they start. A process that has ended is
// passed over.
void ConfineProcess(pid_t process, const std::vector<int>& cores);

}  // namespace whet
