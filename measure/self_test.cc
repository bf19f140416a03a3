#include "measure/self_test.h"

#include "compiler/backends/backends.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kTinyDense[] = R"(
  input X: f32[5, 24]
  const W: f32[24, 19]
  output Y[m, n]: f32[5, 19] = sum(k < 24, X[m, k] * W[k, n]))";

// For a library that has no products of matrices.
constexpr char kTinyConvolution[] = R"(
  input X: f32[3, 6, 7]
  const W: f32[4, 3, 3, 3]
  output Y[k, y, x]: f32[4, 4, 5] = sum(c < 3, r < 3, s < 3, X[c, y + r, x + s] * W[k, c, r, s]))";

// Fails unless the schedule was timed.
absl::StatusOr<v1::Measurement> MeasureTiny(Supervisor& supervisor, const char* workload,
                                            const Schedule& schedule, const std::string& gpu,
                                            const std::function<bool()>& wanted) {
  Target target = HostTarget();
  target.gpu = gpu;
  v1::Lease lease;
  lease.set_workload(workload);
  lease.set_target(target.ToString());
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
  return Annotate(MeasureTiny(supervisor, kTinyDense, space.Default(), "", wanted).status(),
                  "this machine cannot measure schedules, as its self-test has failed");
}

absl::StatusOr<std::string> TestLibrary(Supervisor& supervisor, const std::string& backend,
                                        const std::string& gpu) {
  const char* workload = backend == kCudnnBackend ? kTinyConvolution : kTinyDense;
  const std::vector<Schedule> schedules = LibrarySchedules(*ParseProgram(workload), backend);
  if (schedules.empty()) return BadInput("there is no library backend '", backend, "'");
  const absl::StatusOr<v1::Measurement> result =
      MeasureTiny(supervisor, workload, schedules.front(), gpu, [] { return true; });
  WHET_RETURN_IF_ERROR(Annotate(result.status(), Cat("cannot use the backend ", backend)));
  return result->library_version();
}

}  // namespace whet
