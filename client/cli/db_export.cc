#include "client/cli/db_export.h"

#include <cstdio>
#include <filesystem>
#include <memory>

#include "client/cli/db_admin.h"
#include "client/cli/db_file.h"
#include "client/cli/planning.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

struct ExportFlags {
  std::string output;
  std::vector<std::string> models;
  PlanFlags plan = {.target = ""};  // Empty if not given.
  bool json = false;
};

v1::LookupRequest BuildRequest(const PlannedModel& planned) {
  v1::LookupRequest request;
  request.set_key_version(kKeyVersion);
  request.set_target(planned.target.ToString());
  for (const Workload& workload : planned.partition.workloads) {
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(workload.key);
    query->set_family(workload.family);
  }
  return request;
}

absl::StatusOr<v1::ExportRequest> CutRequest(const ExportFlags& flags) {
  v1::ExportRequest request;
  PlanFlags plan = flags.plan;
  if (flags.models.empty()) {
    const ModelFlags& model = plan.model;
    if (plan.target.empty() && plan.threads == 0 && plan.backends == PlanFlags().backends &&
        model.dims.empty() && model.shapes.empty() && model.outputs.empty()) {
      return request;
    }
    return BadInput(
        "without --model the whole database is exported, and flags "
        "for models, targets "
        "and backends mean nothing");
  }
  if (plan.target.empty()) plan.target = "host";
  for (const std::string& path : flags.models) {
    if (IsSameFile(path, flags.output)) return BadInput("that would overwrite the model ", path);
    plan.model_path = path;
    WHET_ASSIGN_OR_RETURN(const PlannedModel planned, LoadUnplanned(plan));
    *request.add_builds() = BuildRequest(planned);
  }
  if (!flags.plan.target.empty()) {
    const std::string& target = request.builds(0).target();
    request.set_machine(target.substr(0, target.rfind(",threads=")));
  }
  request.set_threads(static_cast<int>(plan.threads));
  return request;
}

absl::Status RunExport(const ExportFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  if (IsSameFile(store.db, flags.output)) {
    return BadInput("that would overwrite the database ", store.db, ": export to another file");
  }
  WHET_RETURN_IF_ERROR(CheckReplaceable(flags.output));
  WHET_ASSIGN_OR_RETURN(const v1::ExportRequest request, CutRequest(flags));
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> draft, DraftFile::Beside(flags.output));
  const absl::Status written = DatabaseAdmin::ForReading(store)->Export(request, draft->path());
  if (absl::IsResourceExhausted(written) && store.server.empty()) {
    return absl::ResourceExhaustedError(Cat("cannot write ", flags.output, ": the disk is full"));
  }
  WHET_RETURN_IF_ERROR(written);

  int64_t records = 0;
  int64_t plans = 0;
  {
    WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> snapshot, OpenExisting(draft->path()));
    WHET_ASSIGN_OR_RETURN(records, snapshot->Integer("SELECT count(*) FROM records"));
    WHET_ASSIGN_OR_RETURN(plans, snapshot->Integer("SELECT count(*) FROM plans"));
  }
  std::error_code ignored;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(draft->path(), ignored));
  WHET_RETURN_IF_ERROR(draft->PutInPlace());
  if (records == 0 && !flags.models.empty()) {
    Note(
        "whet: nothing was tuned for these models. Give the flags that `whet "
        "tune` was given");
  }
  if (flags.json) {
    PrintJson({{"output", flags.output}, {"records", records}, {"plans", plans}, {"bytes", bytes}});
  } else {
    std::printf("%s: %s, %s, %s\n", flags.output.c_str(), Counted(records, "record").c_str(),
                Counted(plans, "plan").c_str(), Counted(bytes, "byte").c_str());
  }
  return absl::OkStatus();
}

}  // namespace

void AddExportCommand(Command& db) {
  const auto flags = std::make_shared<ExportFlags>();
  Command command =
      db.Add("export", "Write a snapshot: of everything, or of what some models' builds use",
             {"whet db export backup.db --server tuner:7461",
              "whet db export records.db --model encoder.onnx --dim seq=1..256"});
  command.Argument("OUT.db", flags->output, "The file to write");
  command.RepeatedOption("--model", "MODEL", flags->models,
                         "Keep only what builds of this model use: for every target and thread "
                         "count, unless --target or --threads names one");
  AddStoreFlags(command, flags->plan.store);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunExport(*flags); });
}

}  // namespace whet
