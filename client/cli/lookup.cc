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
  WHET_ASSIGN_OR_RETURN(const std::vector<PlannedModel> planned,
                        LookUpTargets(flags.plan, store, {.tune_misses = flags.plan.tune_misses},
                                      PrintingObserver()));
  Json targets = Json::array();
  for (const PlannedModel& each : planned) {
    if (flags.json) {
      Json& json = targets.emplace_back(PlanJson(each));
      if (flags.explain) json["groups"] = ExplanationJson(each);
      if (each.queued_job) json["job"] = *each.queued_job;
    } else {
      if (planned.size() > 1) PrintLine("For ", each.target.ToString(), ":");
      PrintPlanTable(each);
      if (flags.explain) PrintPlanExplanation(each);
    }
  }
  if (flags.json) PrintJson(JoinTargets(std::move(targets)));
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
