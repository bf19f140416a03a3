#include "client/cli/planning.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/client.h"
#include "compiler/backends/backends.h"
#include "compiler/ir/text/text.h"
#include "database/planning/stored.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMaxThreads = 1024;

std::vector<std::string> NamesIn(const std::string& list) {
  std::vector<std::string> names;
  for (const absl::string_view name : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    names.emplace_back(absl::StripAsciiWhitespace(name));
  }
  return names;
}

absl::StatusOr<v1::LookupResponse> FetchRecords(const Store& store, const PlannedModel& planned) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<RecordClient> client,
                        store.server.empty() ? RecordClient::OpenFile(store.db)
                                             : RecordClient::Connect(store.server));
  WHET_ASSIGN_OR_RETURN(v1::LookupResponse response,
                        client->Lookup(RequestFor(planned.alternatives, planned.target)));
  AdoptEarlierPlan(planned.alternatives, planned.target, response);
  return response;
}

// A record's default time is that of generated code. Where that is not allowed, an untuned build
// makes the library's first call, so that is what a gain is measured from.
void TakeDefaultsFromLibraries(PlannedModel& planned) {
  for (size_t i = 0; i < planned.plan.workloads.size(); ++i) {
    const Workload& workload = planned.partition.workloads[i];
    if (workload.IsGenerated()) continue;
    const Schedule first = LibrarySchedules(workload.program, workload.backend).front();
    for (PlannedPoint& point : planned.plan.workloads[i].points) {
      if (!point.record) continue;
      Record& chosen = *point.record;
      const auto untuned = std::ranges::find_if(planned.records, [&](const Record& record) {
        return record.schedule == first && record.key == chosen.key &&
               record.sizes == chosen.sizes && record.target == chosen.target;
      });
      chosen.default_cost_us = untuned != planned.records.end() ? untuned->cost_us : chosen.cost_us;
    }
  }
}

void PlanWith(const v1::LookupResponse& response, PlannedModel& planned) {
  Evidence evidence = EvidenceOf(response);
  GraphPlan chosen = PlanGraph(planned.alternatives, planned.target, evidence);
  planned.records = std::move(evidence.records);
  planned.cover = std::move(chosen.cover);
  planned.partition = std::move(chosen.partition);
  planned.plan = std::move(chosen.plan);
  planned.standing = chosen.standing ? std::optional(response.plan()) : std::nullopt;
  if (!planned.scope.Allows(kGeneratedBackend)) TakeDefaultsFromLibraries(planned);
}

}  // namespace

std::string TuneCommandLine(const PlanFlags& flags) {
  std::string line = Cat("whet tune ", ShellQuote(flags.model_path));
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) line += Cat(" ", flag, " ", ShellQuote(value));
  };
  for (const std::string& dim : flags.model.dims) add("--dim", dim);
  for (const std::string& shape : flags.model.shapes) add("--shape", shape);
  for (const std::string& outputs : flags.model.outputs) add("--outputs", outputs);
  if (flags.target != "host") add("--target", flags.target);
  if (flags.backends != kGeneratedBackend) add("--backends", flags.backends);
  add("--without", flags.without);
  if (flags.threads != 0) add("--threads", Cat(flags.threads));
  add("--db", flags.store.db);
  add("--server", flags.store.server);
  // These two flags live in the environment.
  for (const auto& [flag, variable] :
       {std::pair("--ca", "WHET_CA"), std::pair("--token-file", "WHET_TOKEN_FILE")}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && flags.store.db.empty()) add(flag, value);
  }
  return line;
}

void AddPlanFlags(Command& command, PlanFlags& flags) {
  command.Argument("MODEL", flags.model_path, "An .onnx file, or a .whet file of expressions");
  AddModelFlags(command, flags);
  AddStoreFlags(command, flags.store);
}

void AddModelFlags(Command& command, PlanFlags& flags) {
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
                 "What may compute a workload, of llvm (the default), dnnl and blas");
  command.Option("--without", "NAME,...", flags.without,
                 "Implementations not to use; winograd stands for all its forms");
  command.Option("--internal-layouts", "LIST", flags.layouts, "");
}

void AddMissFlags(Command& command, PlanFlags& flags) {
  command.Flag("--require-tuned", flags.require_tuned,
               "Exit with status 3 unless every workload has a record of its own");
  command.Flag("--tune-misses", flags.tune_misses,
               "Queue a job on the daemon for the workloads that have no record");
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
  PlannedModel planned;
  WHET_ASSIGN_OR_RETURN(planned.target, ParseTarget(flags.target));
  if (flags.threads != 0) planned.target.threads = static_cast<int>(flags.threads);
  const std::vector<std::string> backends = NamesIn(flags.backends);
  if (backends.empty()) return BadInput("--backends needs one or more of llvm, dnnl and blas");
  absl::StatusOr<Scope> scope = MakeScope(backends, NamesIn(flags.layouts), planned.target);
  WHET_RETURN_IF_ERROR(Annotate(scope.status(), Cat("--backends ", flags.backends)));
  planned.scope = *std::move(scope);
  absl::StatusOr<Without> without = ParseWithout(NamesIn(flags.without));
  WHET_RETURN_IF_ERROR(Annotate(without.status(), Cat("--without ", flags.without)));
  planned.scope.without = *std::move(without);
  WHET_ASSIGN_OR_RETURN(planned.model, LoadModel(flags.model_path, flags.model));
  WHET_ASSIGN_OR_RETURN(
      planned.alternatives,
      FindAlternatives(planned.model.program, planned.model.dimensions, planned.scope));
  return planned;
}

absl::Status PlanFrom(const Store& store, PlannedModel& planned) {
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse response, FetchRecords(store, planned));
  PlanWith(response, planned);
  return absl::OkStatus();
}

absl::StatusOr<PlannedModel> LoadAndPlan(const PlanFlags& flags, IfUnreachable policy) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.store));
  WHET_ASSIGN_OR_RETURN(PlannedModel planned, LoadUnplanned(flags));
  WHET_RETURN_IF_ERROR(CheckLibraries(flags, planned));
  absl::StatusOr<v1::LookupResponse> response = FetchRecords(store, planned);
  const absl::Status status = response.status();
  if (policy == IfUnreachable::kUseDefaults && !store.server.empty() &&
      (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status))) {
    planned.unreachable = Cat(status.message());
    response = v1::LookupResponse();
  }
  WHET_RETURN_IF_ERROR(response.status());
  PlanWith(*response, planned);
  if (!planned.unreachable.empty()) {
    for (WorkloadPlan& plan : planned.plan.workloads) plan.difference = planned.unreachable;
  }
  if (store.server.empty() && !store.is_default && !DatabaseExists(store.db).value_or(true)) {
    Note(Cat("whet: ", store.db, " does not exist, so there are no records"));
  }
  return planned;
}

absl::Status CheckLibraries(const PlanFlags& flags, const PlannedModel& planned) {
  if (flags.target != "host") return absl::OkStatus();
  for (const std::string& backend : planned.scope.Libraries()) {
    WHET_RETURN_IF_ERROR(InstalledLibrary(backend).status());
  }
  return absl::OkStatus();
}

v1::JobSpec JobFor(const PlanFlags& flags, const PlannedModel& planned) {
  v1::JobSpec spec;
  spec.set_name(Printable(std::filesystem::path(flags.model_path).filename()));
  spec.set_graph(ToString(planned.model.program));
  for (const auto& [name, dimension] : planned.model.dimensions) {
    v1::Dimension& sent = (*spec.mutable_dimensions())[name];
    sent.set_lowest(dimension.range.lowest);
    sent.set_highest(dimension.range.highest);
    sent.mutable_typical()->Add(dimension.typical.begin(), dimension.typical.end());
  }
  spec.set_target(planned.target.ToString());
  spec.set_key_version(kKeyVersion);
  for (const std::string& backend : planned.scope.backends) spec.add_backends(backend);
  for (const std::string& name : planned.scope.without) spec.add_without(name);
  for (const std::string& layout : NamesIn(flags.layouts)) spec.add_layouts(layout);
  return spec;
}

}  // namespace whet
