#include "client/cli/lookup.h"

#include <cstdio>
#include <memory>

#include "client/cli/plan_output.h"
#include "proto/status.h"

namespace whet {
namespace {

struct LookupFlags {
  PlanFlags plan;
  bool explain = false;
  bool json = false;
};

absl::Status Lookup(const LookupFlags& flags) {
  if (flags.explain && flags.json) {
    return BadInput("give --explain or --json, not both: the JSON has each schedule already");
  }
  WHET_ASSIGN_OR_RETURN(const PlannedModel planned, LoadAndPlan(flags.plan));
  if (flags.json) {
    PrintJson(PlanJson(planned));
  } else {
    PrintPlanTable(planned);
    if (flags.explain) PrintPlanExplanation(planned);
  }
  std::fflush(stdout);
  return ReportMisses(flags.plan, planned);
}

}  // namespace

void AddLookupCommand(Command whet) {
  Command command = whet.Add("lookup", "Show which records a model would be compiled from",
                             {"whet lookup resnet50.onnx --threads 2 --db records.db",
                              "whet lookup encoder.onnx --dim seq=1..512 --require-tuned --json"});
  const auto flags = std::make_shared<LookupFlags>();
  AddPlanFlags(command, flags->plan);
  AddRequireTunedFlag(command, flags->plan);
  command.Flag("--explain", flags->explain,
               "Also show each workload's text, its schedule, and the records passed over");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return Lookup(*flags); });
}

}  // namespace whet
