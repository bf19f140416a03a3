#include "client/cli/planning.h"

#include <algorithm>
#include <filesystem>

#include "client/client.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMissesWorthANote = 5;

// A schedule that does not parse is from a later Whet, and of no use to this one.
std::vector<Record> UsableRecords(const v1::LookupResponse& response) {
  std::vector<Record> records;
  for (const v1::Record& record : response.records()) {
    absl::StatusOr<Schedule> schedule = ParseSchedule(record.schedule());
    if (!schedule.ok()) continue;
    records.push_back({.key = record.key(),
                       .family = record.family(),
                       .sizes = Sizes(record.sizes().begin(), record.sizes().end()),
                       .target = record.target(),
                       .schedule = *std::move(schedule),
                       .weight_layout = record.weight_layout(),
                       .cost_us = record.cost_us(),
                       .default_cost_us = record.default_cost_us(),
                       .generator_version = record.generator_version(),
                       .trial = record.trial()});
  }
  return records;
}

std::string TuneCommandLine(const PlanFlags& flags) {
  std::string line = Cat("whet tune ", ShellQuote(flags.model_path));
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) line += Cat(" ", flag, " ", ShellQuote(value));
  };
  for (const std::string& dim : flags.model.dims) add("--dim", dim);
  for (const std::string& shape : flags.model.shapes) add("--shape", shape);
  for (const std::string& outputs : flags.model.outputs) add("--outputs", outputs);
  if (flags.target != "host") add("--target", flags.target);
  if (flags.threads != 0) add("--threads", Cat(flags.threads));
  add("--db", flags.store.db);
  add("--server", flags.store.server);
  return line;
}

}  // namespace

void AddPlanFlags(Command& command, PlanFlags& flags) {
  command.Argument("MODEL", flags.model_path, "An .onnx file, or a .whet file of expressions");
  command.RepeatedOption("--dim", "NAME=SIZE", flags.model.dims,
                         "Bind a dimension to N, LO..HI, LO..HI@TYPICAL,... or an expression");
  command.RepeatedOption("--shape", "INPUT=SHAPE", flags.model.shapes,
                         "Set an input's shape, as in x=1x3x224x224");
  command.RepeatedOption("--outputs", "NAME,...", flags.model.outputs,
                         "Cut the graph at these tensors");
  command.IntegerOption("--threads", flags.threads, 1, kMaxThreads,
                        "Threads that the model runs on (default: 1)");
  command.Option("--target", "NAME", flags.target,
                 "host (the default), x86-64-v3, x86-64-v4[+vnni], aarch64[+dotprod], or a "
                 "worker's, from `whet status`");
  command.Option("--backends", "LIST", flags.backends,
                 "What may compute a workload: llvm, the default");
  AddStoreFlags(command, flags.store);
}

void AddRequireTunedFlag(Command& command, PlanFlags& flags) {
  command.Flag("--require-tuned", flags.require_tuned,
               "Exit with status 3 unless every workload has a record of its own");
}

absl::Status CheckSparesDatabase(const PlanFlags& flags, const std::string& output) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.store));
  const auto resolved = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  if (!store.server.empty() || resolved(store.db) != resolved(output)) return absl::OkStatus();
  return BadInput("-o would overwrite the database ", store.db);
}

absl::StatusOr<PlannedModel> LoadUnplanned(const PlanFlags& flags) {
  if (flags.backends != "llvm") {
    return BadInput("--backends ", flags.backends,
                    ": the only backend is llvm, for generated code");
  }
  PlannedModel planned;
  WHET_ASSIGN_OR_RETURN(planned.target, ParseTarget(flags.target));
  if (flags.threads != 0) planned.target.threads = static_cast<int>(flags.threads);
  WHET_ASSIGN_OR_RETURN(planned.model, LoadModel(flags.model_path, flags.model));
  WHET_ASSIGN_OR_RETURN(planned.partition,
                        PartitionGraph(planned.model.program, planned.model.dimensions));
  return planned;
}

absl::Status PlanFrom(const Store& store, PlannedModel& planned) {
  v1::LookupRequest request;
  request.set_key_version(kKeyVersion);
  request.set_target(planned.target.ToString());
  for (const Workload& workload : planned.partition.workloads) {
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(workload.key);
    query->set_family(workload.family);
  }
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<RecordClient> client,
                        store.server.empty() ? RecordClient::OpenFile(store.db)
                                             : RecordClient::Connect(store.server));
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse response, client->Lookup(request));
  planned.records = UsableRecords(response);
  planned.plan =
      MakePlan(planned.partition, planned.model.dimensions, planned.target, planned.records);
  return absl::OkStatus();
}

absl::StatusOr<PlannedModel> LoadAndPlan(const PlanFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.store));
  WHET_ASSIGN_OR_RETURN(PlannedModel planned, LoadUnplanned(flags));
  WHET_RETURN_IF_ERROR(PlanFrom(store, planned));
  if (store.server.empty() && !store.is_default && !DatabaseExists(store.db).value_or(true)) {
    Note(Cat("whet: ", store.db, " does not exist, so there are no records"));
  }
  return planned;
}

absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned) {
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  if (const int64_t stale = std::ranges::count_if(plans, &WorkloadPlan::stale); stale > 0) {
    Note(Cat("whet: the records of ", Counted(stale, "workload"),
             " are from an older code generator. To measure them again:\n  ",
             TuneCommandLine(flags)));
  }
  int misses = 0;
  std::string list;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].match == Match::kExact) continue;
    if (++misses <= kMissesWorthANote || flags.require_tuned) {
      list += Cat("  ", planned.partition.workloads[i].label, ": ", plans[i].difference, "\n");
    }
  }
  if (misses == 0) return absl::OkStatus();
  if (misses > kMissesWorthANote && !flags.require_tuned) {
    list += Cat("  and ", misses - kMissesWorthANote, " more\n");
  }
  const std::string message =
      Cat(misses, " of ", Counted(static_cast<int64_t>(plans.size()), "workload"),
          misses == 1 ? " is" : " are", " not tuned:\n", list, "To tune ",
          misses == 1 ? "it" : "them", ":\n  ", TuneCommandLine(flags));
  if (flags.require_tuned) return MissingRecords(message);
  Note(Cat("whet: ", message));
  return absl::OkStatus();
}

}  // namespace whet
