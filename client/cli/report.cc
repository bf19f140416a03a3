#include <filesystem>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/misses.h"
#include "client/cli/plan_output.h"
#include "client/cli/progress.h"
#include "client/driver/files.h"
#include "client/report/page.h"
#include "compiler/artifact/draft_file.h"
#include "proto/status.h"

namespace whet {
namespace {

struct ReportFlags {
  PlanFlags plan;
  std::string output;
  bool json = false;
};

// Whether the plan's times are of a machine like this one. A generic target's records say which
// timed them.
bool IsForThisMachine(const PlannedModel& planned) {
  if (planned.target == HostTarget(planned.target.threads)) return true;
  bool timed = false;
  for (const WorkloadPlan& plan : planned.plan.workloads) {
    for (const PlannedPoint& point : plan.points) {
      if (!point.record) continue;
      const absl::StatusOr<Target> machine = ParseTarget(point.record->machine);
      if (!machine.ok() || *machine != HostTarget(machine->threads)) return false;
      timed = true;
    }
  }
  return timed && CanRun(HostTarget(), planned.target);
}

absl::Status WriteReport(const ReportFlags& flags) {
  const std::filesystem::path model = flags.plan.model_path;
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  WHET_RETURN_IF_ERROR(CheckNotDatabase(flags.output, store));
  WHET_ASSIGN_OR_RETURN(const PlannedModel planned,
                        LookUpModel(flags.plan, store, {}, PrintingObserver()));
  WHET_RETURN_IF_ERROR(CheckNotModelFile(flags.output, model, planned.model.data_files));
  WHET_RETURN_IF_ERROR(ReportMisses(flags.plan, planned));
  std::optional<Peak> peak;
  if (IsForThisMachine(planned)) peak = MeasurePeak(planned.target);
  WHET_RETURN_IF_ERROR(WriteWholeFile(
      flags.output, ReportPage(model.filename(), planned, peak, TuneCommandLine(flags.plan))));
  if (flags.json) {
    Json json = PlanJson(planned);
    json["report"] = flags.output;
    PrintJson(json);
  } else {
    PrintLine("Wrote ", flags.output, ".");
  }
  return absl::OkStatus();
}

}  // namespace

void AddReportCommand(Command whet) {
  Command command = whet.Add(
      "report", "Write a web page that shows where a model's time goes, and what was chosen",
      {"whet report resnet50.onnx --threads 2 --db records.db -o resnet50.html",
       "whet report encoder.onnx --dim batch=1 --dim seq=1..512 -o encoder.html"});
  const auto flags = std::make_shared<ReportFlags>();
  AddPlanFlags(command, flags->plan);
  command.RequiredOption("-o,--output", "OUT.html", flags->output,
                         "The page: one file, which needs no network");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return WriteReport(*flags); });
}

}  // namespace whet
