#include <cstdio>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/misses.h"
#include "client/cli/plan_output.h"
#include "client/cli/progress.h"
#include "proto/status.h"

namespace whet {
namespace {

struct LookupFlags {
  PlanFlags plan;
  bool explain = false;
  bool json = false;
};

absl::Status RunLookup(const LookupFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  WHET_ASSIGN_OR_RETURN(
      const PlannedModel planned,
      LookUpModel(flags.plan, store, {.tune_misses = flags.plan.tune_misses}, PrintingObserver()));
  if (flags.json) {
    Json json = PlanJson(planned);
    if (flags.explain) json["groups"] = ExplanationJson(planned);
    if (planned.queued_job) json["job"] = *planned.queued_job;
    PrintJson(json);
  } else {
    PrintPlanTable(planned);
    if (flags.explain) PrintPlanExplanation(planned);
  }
  std::fflush(stdout);
  return ReportMisses(flags.plan, planned, MissDetail::kList);
}

}  // namespace

void AddLookupCommand(Command whet) {
  Command command = whet.Add("lookup", "Show which records a model would be compiled from",
                             {"whet lookup resnet50.onnx --threads 2 --db records.db",
                              "whet lookup encoder.onnx --dim seq=1..512 --require-tuned --json"});
  const auto flags = std::make_shared<LookupFlags>();
  AddPlanFlags(command, flags->plan);
  AddMissFlags(command, flags->plan);
  command.Flag("--explain", flags->explain,
               "Also show, for each group, what was chosen, what lost, and by how much");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunLookup(*flags); });
}

}  // namespace whet
