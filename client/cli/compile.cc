#include "client/cli/compile.h"

#include <cstdio>
#include <filesystem>
#include <memory>

#include "absl/strings/str_format.h"
#include "client/cli/depfile.h"
#include "client/cli/misses.h"
#include "client/cli/output.h"
#include "client/cli/pack.h"
#include "client/cli/plan_output.h"
#include "client/cli/write_file.h"
#include "compiler/artifact/build.h"
#include "proto/status.h"

namespace whet {
namespace {

struct CompileFlags {
  PlanFlags plan;
  BuildOptions build;
  std::string weights = "baked";
  std::string depfile;
  bool json = false;
};

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1'000'000) return Cat((bytes + 999) / 1000, " kB");
  return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
}

// A file that does not exist is left out, or the library would always be out of date.
absl::StatusOr<std::vector<std::string>> FilesRead(const CompileFlags& flags, const Model& model) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  std::vector<std::string> files = model.data_files;
  files.insert(files.begin(), flags.plan.model_path);
  std::error_code ignored;
  if (std::filesystem::exists(store.db, ignored)) files.push_back(store.db);
  if (const std::string log = store.db + "-wal";
      std::filesystem::exists(log, ignored) && !std::filesystem::is_empty(log, ignored)) {
    files.push_back(log);
  }
  for (std::string& file : files) file = std::filesystem::absolute(file, ignored);
  return files;
}

absl::Status CompileModel(CompileFlags& flags) {
  if (flags.weights != "baked" && flags.weights != "runtime") {
    return BadInput("--weights must be baked or runtime, not '", flags.weights, "'");
  }
  BuildOptions& options = flags.build;
  options.runtime_weights = flags.weights == "runtime";
  options.flags = KeptFlags(flags.plan.model);
  WHET_RETURN_IF_ERROR(CheckBuildOptions(options));
  WHET_RETURN_IF_ERROR(CheckSparesDatabase(flags.plan, options.path));
  WHET_ASSIGN_OR_RETURN(PlannedModel planned, LoadAndPlan(flags.plan, IfUnreachable::kUseDefaults));
  WHET_ASSIGN_OR_RETURN(const std::optional<int64_t> job, QueueMisses(flags.plan, planned));
  Json report = flags.json ? PlanJson(planned) : Json();
  if (job) report["job"] = *job;
  if (absl::Status misses = ReportMisses(flags.plan, planned); !misses.ok()) {
    if (flags.json) PrintJson(report);
    return misses;
  }
  if (!flags.depfile.empty()) {
    WHET_RETURN_IF_ERROR(CheckSparesDatabase(flags.plan, flags.depfile));
    WHET_RETURN_IF_ERROR(
        CheckSparesModel(flags.depfile, flags.plan.model_path, planned.model.data_files));
    WHET_ASSIGN_OR_RETURN(std::vector<std::string> files, FilesRead(flags, planned.model));
    WHET_ASSIGN_OR_RETURN(const std::string rule, DependencyRule(options.path, std::move(files)));
    WHET_RETURN_IF_ERROR(WriteWholeFile(flags.depfile, rule));
  }

  WHET_ASSIGN_OR_RETURN(const BuiltLibrary built,
                        BuildLibrary(std::move(planned.model), planned.partition, planned.plan,
                                     planned.target, options));
  if (flags.json) {
    report["library"] = options.path;
    report["header"] = built.header_path;
    report["name"] = built.name;
    report["graph_hash"] = built.graph_hash;
    report["weights"] = built.runtime_weights ? "runtime" : "baked";
    report["weight_bytes"] = built.weight_bytes;
    report["context_bytes"] = built.context_bytes;
    PrintJson(report);
  } else {
    std::puts(Cat("Wrote ", options.path, " and ", built.header_path, ": ",
                  Counted(std::ssize(planned.partition.steps), "step"), ", ",
                  FormatBytes(built.weight_bytes), " of weights ",
                  built.runtime_weights ? "to be given at run time" : "baked in", ", ",
                  FormatBytes(built.context_bytes), " per context.")
                  .c_str());
  }
  return absl::OkStatus();
}

}  // namespace

void AddCompileCommand(Command whet) {
  Command command = whet.Add(
      "compile", "Build a model into a library and a C header, from the best records",
      {"whet compile resnet50.onnx --threads 2 --db records.db --require-tuned -o resnet50.so",
       "whet compile encoder.onnx --dim batch=1 --dim seq=1..512 --weights runtime -o encoder.so",
       "whet compile dense.whet --target aarch64+dotprod -o dense.a"});
  const auto flags = std::make_shared<CompileFlags>();
  AddPlanFlags(command, flags->plan);
  command.RequiredOption("-o,--output", "OUT.so|OUT.a", flags->build.path,
                         "The shared or static library; OUT.h is written beside it");
  AddMissFlags(command, flags->plan);
  command.Option("--weights", "baked|runtime", flags->weights,
                 "Put the weights in the library (the default), or take them from `whet pack`");
  command.Option("--name", "NAME", flags->build.name,
                 "What the library's symbols start with; OUT by default");
  command.Option("--depfile", "FILE", flags->depfile,
                 "Write a rule for Make or Ninja that names the files that were read");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return CompileModel(*flags); });
}

absl::Status CheckOutputPath(const std::string& path) { return CheckBuildOptions({.path = path}); }

absl::Status WriteCompiled(const PlannedModel& planned, const std::string& path,
                           const ModelFlags& flags) {
  return BuildLibrary(planned.model, planned.partition, planned.plan, planned.target,
                      {.path = path, .flags = KeptFlags(flags)})
      .status();
}

}  // namespace whet
