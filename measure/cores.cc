#include "measure/cores.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace whet {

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
