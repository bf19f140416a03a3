#include "measure/self_test.h"

#include "compiler/backends/backends.h"
#include "compiler/ir/text.h"
#include "proto/log.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kTinyDense[] = R"(
  input X: f32[5, 24]
  const W: f32[24, 19]
  output Y[m, n]: f32[5, 19] = sum(k < 24, X[m, k] * W[k, n]))";

// Fails unless the schedule was timed.
absl::StatusOr<v1::Measurement> MeasureTinyDense(Supervisor& supervisor, const Schedule& schedule) {
  v1::Lease lease;
  lease.set_workload(kTinyDense);
  lease.set_target(HostTarget().ToString());
  lease.set_incumbent(schedule.ToString());
  WHET_ASSIGN_OR_RETURN(const v1::Results results, supervisor.Measure(lease, [] { return true; }));
  if (!results.error().empty()) return absl::InternalError(results.error());
  const v1::Measurement& result = results.incumbent();
  if (result.outcome() == v1::Measurement::OK) return result;
  return absl::InternalError(
      Cat(v1::Measurement::Outcome_Name(result.outcome()), ": ", result.message()));
}

}  // namespace

absl::Status TestSelf(Supervisor& supervisor) {
  const Space space(*ParseProgram(kTinyDense), {}, HostTarget());
  return Annotate(MeasureTinyDense(supervisor, space.Default()).status(),
                  "this machine cannot measure schedules, as its self-test has failed");
}

std::map<std::string, std::string> FindLibraries(std::span<const std::string> backends,
                                                 const std::vector<int>& cores) {
  // In a child of its own, since a library stays loaded, and so do its threads.
  Supervisor supervisor;
  supervisor.UseCores(cores);
  const Program workload = *ParseProgram(kTinyDense);
  std::map<std::string, std::string> versions;
  for (const std::string& backend : backends) {
    const std::vector<Schedule> schedules = LibrarySchedules(workload, backend);
    if (schedules.empty()) continue;
    const absl::StatusOr<v1::Measurement> result = MeasureTinyDense(supervisor, schedules.front());
    if (result.ok()) {
      versions[backend] = result->library_version();
    } else {
      LogInfo("no library", {{"backend", backend}, {"reason", Cat(result.status().message())}});
    }
  }
  return versions;
}

}  // namespace whet
