#include <memory>
#include <span>
#include <utility>

#include "client/cli/commands.h"
#include "client/cli/misses.h"
#include "client/cli/plan_output.h"
#include "client/cli/progress.h"
#include "proto/status.h"

namespace whet {
namespace {

struct CompileFlags {
  PlanFlags plan;
  CompileOptions options;
  std::string weights = "baked";
  bool json = false;
};

Json ResultJson(const CompileResult& result, const std::string& path) {
  const std::optional<BuiltLibrary>& built = result.library;
  Json targets = Json::array();
  for (size_t i = 0; i < result.planned.size(); ++i) {
    const PlannedModel& planned = result.planned[i];
    Json& target = targets.emplace_back(PlanJson(planned));
    if (planned.queued_job) target["job"] = *planned.queued_job;
    if (!built) continue;
    target["weight_bytes"] = built->targets[i].weight_bytes;
    target["context_bytes"] = built->targets[i].context_bytes;
  }
  Json report = JoinTargets(std::move(targets));
  if (!built) return report;
  report["library"] = path;
  report["header"] = built->header_path;
  report["name"] = built->name;
  report["graph_hash"] = built->graph_hash;
  report["weights"] = built->runtime_weights ? "runtime" : "baked";
  report["weight_bytes"] = built->weight_bytes;
  return report;
}

std::string StepCountText(const PlannedModel& planned) {
  return Counted(std::ssize(planned.partition.steps), "step");
}

std::string ContextMemoryText(const BuiltTarget& target) {
  return target.context_bytes == 0 ? "memory that grows with the sizes that are run"
                                   : Cat(FormatBytes(target.context_bytes), " per context");
}

void PrintSummary(std::span<const PlannedModel> planned, const BuiltLibrary& built,
                  const std::string& path) {
  const std::string wrote = Cat("Wrote ", path, " and ", built.header_path, ": ");
  const std::string weights = Cat(FormatBytes(built.weight_bytes), " of weights ",
                                  built.runtime_weights ? "to be given at run time" : "baked in");
  if (planned.size() == 1) {
    PrintLine(wrote, StepCountText(planned.front()), ", ", weights, ", ",
              ContextMemoryText(built.targets.front()), ".");
    return;
  }
  PrintLine(wrote, planned.size(), " targets, ", weights, ".");
  for (size_t i = 0; i < planned.size(); ++i) {
    PrintLine("  ", planned[i].options.target, ": ", StepCountText(planned[i]), ", ",
              FormatBytes(built.targets[i].weight_bytes), " of those weights, ",
              ContextMemoryText(built.targets[i]), ".");
  }
}

absl::Status RunCompile(const CompileFlags& flags) {
  if (flags.weights != "baked" && flags.weights != "runtime") {
    return BadInput("--weights must be baked or runtime, not '", flags.weights, "'");
  }
  CompileOptions options = flags.options;
  options.build.runtime_weights = flags.weights == "runtime";
  options.require_tuned = flags.plan.require_tuned;
  options.tune_misses = flags.plan.tune_misses;
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  WHET_ASSIGN_OR_RETURN(const CompileResult result,
                        CompileModel(flags.plan, store, options, PrintingObserver()));

  const absl::Status misses = ReportMisses(flags.plan, result.planned);
  if (flags.json) {
    PrintJson(ResultJson(result, options.build.path));
  } else if (result.library) {
    PrintSummary(result.planned, *result.library, options.build.path);
  }
  return misses;
}

}  // namespace

void AddCompileCommand(Command whet) {
  Command command = whet.Add(
      "compile", "Build a model into a library and a C header, from the best records",
      {"whet compile detector.onnx -o detector.so",
       "whet compile resnet50.onnx --threads 2 --db records.db --require-tuned -o resnet50.so",
       "whet compile encoder.onnx --dim batch=1 --dim seq=1..512 --weights runtime -o encoder.so",
       "whet compile detector.onnx --target x86-64-v3,x86-64-v4+vnni -o detector.so",
       "whet compile dense.whet --target aarch64+dotprod -o dense.a"});
  const auto flags = std::make_shared<CompileFlags>();
  AddPlanFlags(command, flags->plan);
  command.RequiredOption("-o,--output", "OUT.so|OUT.a", flags->options.build.path,
                         "The shared or static library; OUT.h is written beside it");
  AddMissFlags(command, flags->plan);
  command.Option("--weights", "baked|runtime", flags->weights,
                 "Put the weights in the library (the default), or take them from `whet pack`");
  command.Option("--name", "NAME", flags->options.build.name,
                 "What the library's symbols start with; OUT by default");
  command.Option("--depfile", "FILE", flags->options.depfile,
                 "Write a rule for Make or Ninja that names the files that were read");
  command.Option(
      "--dump", "DIR", flags->options.dump,
      "Write the graph after each pass, the plan, and each kernel's loops, IR and assembly");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunCompile(*flags); });
}

}  // namespace whet
