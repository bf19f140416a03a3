#include "measure/harness/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/runtime/cpu.h"
#include "proto/status.h"

namespace whet {
namespace {

// Cores of one kind differ by a few percent in their highest clock, and compact ones by over 20.
constexpr double kLeastShareOfFastest = 0.85;

// T() if there is no such file.
template <typename T>
T ReadFirstWord(const std::string& path) {
  T word{};
  std::ifstream(path) >> word;
  return word;
}

std::vector<int> ReadCpuList(const std::string& path) {
  return ParseCores(ReadFirstWord<std::string>(path)).value_or(std::vector<int>());
}

std::string CpuFolder(const std::string& sysfs, int cpu) {
  return Cat(sysfs, "/devices/system/cpu/cpu", cpu, "/");
}

// Each vendor shows a difference between cores in some of these, and leaves the others empty.
struct CoreKind {
  bool efficiency = false;  // Intel's E-cores.
  std::string model;        // ARM's.
  double capacity = 0;      // The scheduler's estimate of its speed.
  double highest_khz = 0;

  auto Speed() const { return std::tuple(!efficiency, capacity, highest_khz); }
  bool IsAsFastAs(const CoreKind& fastest) const {
    return efficiency == fastest.efficiency && model == fastest.model &&
           capacity >= kLeastShareOfFastest * fastest.capacity &&
           highest_khz >= kLeastShareOfFastest * fastest.highest_khz;
  }
};

std::vector<CoreKind> KindsOf(const std::vector<int>& cpus, const std::string& sysfs) {
  const std::vector<int> efficient = ReadCpuList(sysfs + "/devices/cpu_atom/cpus");
  std::vector<CoreKind> kinds;
  for (const int cpu : cpus) {
    const std::string folder = CpuFolder(sysfs, cpu);
    kinds.push_back({std::ranges::binary_search(efficient, cpu),
                     ReadFirstWord<std::string>(folder + "regs/identification/midr_el1"),
                     ReadFirstWord<double>(folder + "cpu_capacity"),
                     ReadFirstWord<double>(folder + "cpufreq/cpuinfo_max_freq")});
  }
  return kinds;
}

}  // namespace

absl::StatusOr<std::vector<int>> ParseCores(std::string_view text) {
  std::set<int> cores;
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ',');
  for (const std::string& part : parts) {
    const std::vector<std::string> ends = absl::StrSplit(part, '-');
    int first = 0;
    int last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last || last >= CPU_SETSIZE) {
      return BadInput("'", text, "' is not a list of cores, such as 0,2-5");
    }
    for (int core = first; core <= last; ++core) cores.insert(core);
  }
  return std::vector<int>(cores.begin(), cores.end());
}

std::vector<int> AllowedCores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

absl::Status CheckAllowed(const std::vector<int>& cores) {
  const std::vector<int> allowed = AllowedCores();
  for (const int core : cores) {
    if (std::ranges::binary_search(allowed, core)) continue;
    return BadInput("core ", core, " is not available; this process may use ",
                    absl::StrJoin(allowed, ","));
  }
  return absl::OkStatus();
}

std::string SysfsFolder() {
  const char* folder = std::getenv("WHET_SYSFS");
  return folder == nullptr ? "/sys" : folder;
}

CoreSupply SurveyCores(const std::vector<int>& cpus, const std::string& sysfs) {
  CoreSupply supply;
  const double quota = WhetCgroupCpus("/proc/self/cgroup", (sysfs + "/fs/cgroup").c_str());
  supply.quota = std::max(1, static_cast<int>(quota));
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    const std::vector<int> threads =
        ReadCpuList(CpuFolder(sysfs, cpu) + "topology/thread_siblings_list");
    supply.core_of[cpu] = threads.empty() ? cpu : threads.front();
  }

  const std::vector<CoreKind> kinds = KindsOf(cpus, sysfs);
  const CoreKind fastest = std::ranges::max(kinds, {}, &CoreKind::Speed);
  std::set<int> seen;
  std::vector<int> second_threads;
  for (size_t i = 0; i < cpus.size(); ++i) {
    if (seen.insert(supply.core_of[cpus[i]]).second) {
      (kinds[i].IsAsFastAs(fastest) ? supply.cores : supply.spares).push_back(cpus[i]);
    } else {
      second_threads.push_back(cpus[i]);
    }
  }
  supply.spares.insert(supply.spares.end(), second_threads.begin(), second_threads.end());
  return supply;
}

void ConfineProcess(pid_t process, const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(Cat("/proc/", process, "/task"), error), end;
       !error && entry != end; entry.increment(error)) {
    pid_t thread = 0;
    if (absl::SimpleAtoi(entry->path().filename().string(), &thread)) {
      sched_setaffinity(thread, sizeof(set), &set);
    }
  }
}

}  // namespace whet
