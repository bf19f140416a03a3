#include "measure/self_test.h"

#include "compiler/backends/backends.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kTinyDense[] = R"(
  input X: f32[5, 24]
  const W: f32[24, 19]
  output Y[m, n]: f32[5, 19] = sum(k < 24, X[m, k] * W[k, n]))";

// Fails unless the schedule was timed.
absl::StatusOr<v1::Measurement> MeasureTinyDense(Supervisor& supervisor, const Schedule& schedule,
                                                 const std::function<bool()>& wanted) {
  v1::Lease lease;
  lease.set_workload(kTinyDense);
  lease.set_target(HostTarget().ToString());
  lease.set_incumbent(schedule.ToString());
  WHET_ASSIGN_OR_RETURN(const v1::Results results, supervisor.Measure(lease, wanted));
  if (!results.error().empty()) return absl::InternalError(results.error());
  const v1::Measurement& result = results.incumbent();
  if (result.outcome() == v1::Measurement::OK) return result;
  return absl::InternalError(
      Cat(v1::Measurement::Outcome_Name(result.outcome()), ": ", result.message()));
}

}  // namespace

absl::Status TestSelf(Supervisor& supervisor, const std::function<bool()>& wanted) {
  const Space space(*ParseProgram(kTinyDense), {}, HostTarget());
  return Annotate(MeasureTinyDense(supervisor, space.Default(), wanted).status(),
                  "this machine cannot measure schedules, as its self-test has failed");
}

absl::StatusOr<std::string> TestLibrary(Supervisor& supervisor, const std::string& backend) {
  const std::vector<Schedule> schedules = LibrarySchedules(*ParseProgram(kTinyDense), backend);
  if (schedules.empty()) return BadInput("there is no library backend '", backend, "'");
  const absl::StatusOr<v1::Measurement> result =
      MeasureTinyDense(supervisor, schedules.front(), [] { return true; });
  WHET_RETURN_IF_ERROR(Annotate(result.status(), Cat("cannot use the backend ", backend)));
  return result->library_version();
}

}  // namespace whet
