#include "tuner/service/admin_rules.h"

#include <algorithm>

#include "compiler/backends/backends.h"
#include "compiler/graph/keys/key_history.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/space/space.h"
#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<Program> ProgramAt(const PointKey& point) {
  WHET_ASSIGN_OR_RETURN(Program workload, ParseProgram(point.key));
  if (point.key_version == kKeyVersion && ToString(workload) != point.key) {
    return BadInput("it is not the text of a workload");
  }
  WHET_RETURN_IF_ERROR(VerifyWorkloadAt(workload, point.sizes));
  return workload;
}

absl::Status CheckStoredSchedule(const Program& workload, const Space& space, const Trial& trial) {
  WHET_ASSIGN_OR_RETURN(const Schedule schedule, ParseSchedule(trial.schedule));
  if (schedule.ToString() != trial.schedule) return BadInput("it is not spelled as Whet spells it");
  const bool is_library = std::ranges::count(LibraryBackends(), schedule.backend) > 0 ||
                          IsDeviceBackend(schedule.backend);
  if (!is_library) {
    WHET_RETURN_IF_ERROR(space.Check(schedule));
  } else if (std::ranges::count(LibrarySchedules(workload, schedule.backend), schedule) == 0) {
    return BadInput("the library cannot compute the workload that way");
  }
  const bool is_rival = trial.cost == 0;
  if (is_rival ||
      (trial.backend == schedule.backend && trial.implementation == schedule.implementation &&
       trial.weight_layout == (is_library ? kLibraryLayout : space.WeightLayout(schedule)))) {
    return absl::OkStatus();
  }
  return BadInput("it is listed with another backend, implementation or weight layout");
}

absl::Status CheckStoredPoint(const PointKey& point, const std::vector<Trial>& trials) {
  const absl::StatusOr<Target> target = ParseTarget(point.target);
  if (!target.ok() || target->ToString() != point.target) return BadInput("its target is unknown");
  const absl::StatusOr<Program> workload = ProgramAt(point);
  WHET_RETURN_IF_ERROR(Annotate(workload.status(), "its key"));
  if (point.generator_version != kGeneratorVersion) return absl::OkStatus();
  const Space space(*workload, point.sizes, *target);
  for (const Trial& trial : trials) {
    WHET_RETURN_IF_ERROR(Annotate(CheckStoredSchedule(*workload, space, trial),
                                  Cat("the schedule '", trial.schedule.substr(0, 200), "'")));
  }
  return absl::OkStatus();
}

}  // namespace

const RecordRules& CompilerRules() {
  static const RecordRules& rules =
      *new RecordRules{kKeyVersion, kGeneratorVersion, CheckStoredPoint, StemOfKey};
  return rules;
}

}  // namespace whet
