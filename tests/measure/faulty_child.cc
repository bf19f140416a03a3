#include "tests/measure/faulty_child.h"

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/ir/text/text.h"
#include "measure/child.h"
#include "measure/worker.h"
#include "proto/credentials.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

std::string ScratchFolder() { return Cat(::testing::TempDir(), "whet-measure-test-", getpid()); }

// Builds something other than kLayer, which takes the same arguments.
absl::StatusOr<BuiltKernel> BuildAltered(const Target& target, const char* from, const char* to,
                                         const std::string& schedule = "default") {
  const Program program = ValueOf(ParseProgram(absl::StrReplaceAll(kLayer, {{from, to}})));
  return BuildWithFaults(program, Space(program, {{"M", 7}}, target), target, schedule, {});
}

// Does what the schedule says, and says whether the default is then to be built.
bool ActOut(std::string_view schedule) {
  const std::string path(schedule.substr(schedule.rfind(' ') + 1));
  if (schedule.starts_with("killed once ")) {
    if (std::filesystem::remove(path)) raise(SIGKILL);
  } else if (schedule.starts_with("stopped once ")) {
    if (std::filesystem::remove(path)) raise(SIGSTOP);
  } else if (schedule.starts_with("makes and outlasts ")) {
    std::ofstream(path) << "";
    while (std::filesystem::exists(path)) usleep(1000);
  } else if (schedule == "gets SIGTERM") {
    kill(getpid(), SIGTERM);
  } else if (schedule == "eats memory") {
    std::list<std::string> meals;
    while (meals.size() < 48) meals.emplace_back(16 << 20, 'x');
    pause();
  } else {
    return schedule == "default";
  }
  return true;
}

}  // namespace

absl::StatusOr<BuiltKernel> BuildWithFaults(const Program& workload, const Space& space,
                                            const Target& target, std::string_view schedule,
                                            const RowStrides& row_strides) {
  WHET_CHECK(schedule != "aborts the compiler", "as planned");
  if (!Environment(kBrokenCompilerVariable).empty()) return BadInput("the compiler is broken");
  if (schedule == "skips a term") return BuildAltered(target, "k < 67", "k < 66");
  if (schedule == "skips a row") return BuildAltered(target, "[M, 19]", "[M - 1, 19]");
  if (schedule == "swallows NaN") {
    return BuildAltered(target, "sum(k < 67, X[m, k] * W[n, k])",
                        "max(-inf, sum(k < 67, X[m, k] * W[n, k]))");
  }
  if (schedule == "mixes rows") {
    return BuildAltered(target, "X[m, k]", "(X[m, k] + X[M - 1 - m, k] - X[M - 1 - m, k])");
  }
  if (schedule == "a library that skips a row") {
    return BuildAltered(target, "[M, ", "[6, ", "blas dense");
  }
  if (schedule == "overruns") return BuildAltered(target, "[M, ", "[M + 1, ");
  if (schedule == "slow") {
    return BuildAltered(target, "sum(k < 67, X[m, k] * W[n, k])",
                        "sum(k < 67 * 256, X[m, k % 67] * W[n, k % 67]) / 256");
  }
  if (schedule == "hangs") {
    return BuildAltered(target, "k < 67, X[m, k]", "j < 2000000000, k < 67, X[m, (j + k) % 67]");
  }
  if (schedule == "opens a socket" && socket(AF_INET, SOCK_STREAM, 0) < 0) {
    return absl::ErrnoToStatus(errno, "no socket");
  }
  if (schedule == "looks for the token") {
    std::ostringstream given;
    given << std::ifstream("/proc/self/environ").rdbuf()
          << std::ifstream("/proc/self/cmdline").rdbuf();
    return BadInput(absl::StrContains(given.str(), "whet_secret") ? "a token" : "no token");
  }
  if (schedule == "lists its cores") return BadInput(absl::StrJoin(AllowedCores(), ","));
  return BuildSchedule(workload, space, target,
                       ActOut(schedule) ? space.Default().ToString() : Cat(schedule), row_strides);
}

v1::Lease LeaseOf(const std::vector<std::string>& candidates, int threads) {
  v1::Lease lease;
  lease.set_id(42);
  lease.set_workload(kLayer);
  (*lease.mutable_sizes())["M"] = 7;
  lease.set_target(HostTarget(threads).ToString());
  lease.set_incumbent("default");
  lease.mutable_candidates()->Add(candidates.begin(), candidates.end());
  lease.set_expiry_ms(30000);
  return lease;
}

std::vector<v1::Measurement::Outcome> Outcomes(const v1::Results& results) {
  std::vector<v1::Measurement::Outcome> outcomes = {results.incumbent().outcome()};
  for (const v1::Measurement& candidate : results.candidates()) {
    outcomes.push_back(candidate.outcome());
  }
  return outcomes;
}

std::string NewScratchPath() {
  static int count = 0;
  std::filesystem::create_directories(ScratchFolder());
  return Cat(ScratchFolder(), "/", count++);
}

std::string NewScratchFile() {
  std::string path = NewScratchPath();
  std::ofstream(path) << "";
  return path;
}

}  // namespace whet

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == whet::kMeasuringChildArgument) {
    return whet::ServeAsChild(whet::BuildWithFaults);
  }
  ::testing::InitGoogleMock(&argc, argv);
  setenv("WHET_CORE_CLAIMS", whet::NewScratchPath().c_str(), 1);
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(whet::ScratchFolder());
  return status;
}
