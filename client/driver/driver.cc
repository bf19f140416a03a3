// The steps from a file to a library, in the order in which they run. Jobs are in tune.cc.
#include "client/driver/driver.h"

#include <algorithm>
#include <span>
#include <utility>

#include "client/client.h"
#include "client/driver/depfile.h"
#include "client/driver/load_model.h"
#include "client/driver/seen_sizes.h"
#include "compiler/backends/backends.h"
#include "compiler/backends/installed_device.h"
#include "compiler/graph/keys/weight_facts.h"
#include "compiler/graph/planning/device_options.h"
#include "compiler/graph/planning/turns.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/target_list.h"
#include "database/planning/size_mix.h"
#include "database/planning/stored.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

// A record's default time is that of generated code. Where that is not allowed, and on a GPU, an
// untuned build makes the library's first call, so that is what a gain is measured from.
void TakeDefaultsFromLibraries(PlannedModel& planned) {
  for (size_t i = 0; i < planned.plan.workloads.size(); ++i) {
    const Workload& workload = planned.partition.workloads[i];
    if (workload.IsGenerated()) continue;
    if (planned.scope.Allows(kGeneratedBackend) && !IsDeviceBackend(workload.backend)) continue;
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

bool IsFullyTuned(const PlannedModel& planned) {
  const auto exact = [](const WorkloadPlan& plan) { return plan.match == Match::kExact; };
  return planned.unreachable.empty() && std::ranges::all_of(planned.plan.workloads, exact);
}

// All but the model and its alternatives.
absl::StatusOr<PreparedModel> ReadOptions(const PlanOptions& options, const ListedTarget& listed) {
  PreparedModel prepared = {.options = options, .target = listed.target};
  prepared.options.target = listed.text;
  const std::vector<std::string> backends = NamesIn(options.backends);
  if (backends.empty()) return BadInput("--backends needs one or more names, such as llvm,dnnl");
  if (UsesDevice(backends) && prepared.target.gpu.empty()) prepared.target.gpu = kAnyGpu;
  absl::StatusOr<Scope> scope = MakeScope(backends, NamesIn(options.layouts), prepared.target);
  WHET_RETURN_IF_ERROR(Annotate(scope.status(), Cat("--backends ", options.backends)));
  prepared.scope = *std::move(scope);
  if (UsesDevice(backends) && listed.text == "host") {
    const absl::StatusOr<std::vector<std::string>> gpus = InstalledGpus();
    if (!gpus.ok()) {
      return absl::NotFoundError(
          Cat(gpus.status().message(), ". With --target host,gpu=any, compiling needs no GPU"));
    }
    prepared.target.gpu = gpus->front();
  }
  absl::StatusOr<Without> without = ParseWithout(NamesIn(options.without));
  WHET_RETURN_IF_ERROR(Annotate(without.status(), Cat("--without ", options.without)));
  prepared.scope.without = *std::move(without);
  return prepared;
}

std::vector<TargetPlan> TargetPlansOf(std::span<const PlannedModel> planned) {
  std::vector<TargetPlan> plans;
  for (const PlannedModel& each : planned)
    plans.push_back({each.partition, each.plan, each.target});
  return plans;
}

void PlanAgainWithSharedLayouts(std::span<PlannedModel> planned) {
  const std::vector<std::map<int, Schedule>> starts = ShareLayouts(TargetPlansOf(planned));
  for (size_t i = 0; i < planned.size(); ++i) {
    if (starts[i].empty()) continue;
    PlannedModel& each = planned[i];
    each.plan = MakePlan(each.partition, each.alternatives.dimensions, each.target, each.records,
                         FastAt::kAllSizes, each.alternatives.mix, starts[i]);
  }
}

// None if `folder` is empty. Several targets get a folder each inside it.
absl::StatusOr<std::vector<Dump>> StartDumps(const std::string& folder, const PlanOptions& model) {
  std::vector<Dump> dumps;
  if (folder.empty()) return dumps;
  WHET_ASSIGN_OR_RETURN(const std::vector<ListedTarget> targets,
                        ParseTargetList(model.target, static_cast<int>(model.threads)));
  for (const ListedTarget& listed : targets) {
    const std::string own = targets.size() == 1 ? folder : Cat(folder, "/", listed.text);
    WHET_ASSIGN_OR_RETURN(Dump dump, Dump::Start(own, model.model_path));
    dumps.push_back(std::move(dump));
  }
  return dumps;
}

absl::StatusOr<BuiltLibrary> CompilePlans(std::span<PlannedModel> planned, BuildOptions options,
                                          std::span<const Dump> dumps) {
  options.flags = KeptFlags(planned.front().options.model);
  Model model = planned.front().model;
  for (PlannedModel& each : planned) each.model.weights.clear();
  WHET_ASSIGN_OR_RETURN(
      std::vector<Executable> executables,
      CompileExecutables(std::move(model), TargetPlansOf(planned), options.ForExecutable()));
  for (size_t i = 0; i < dumps.size(); ++i) {
    WHET_RETURN_IF_ERROR(dumps[i].WriteKernels(executables[i]));
  }
  return WriteLibrary(std::move(executables), options.path);
}

}  // namespace

absl::StatusOr<std::vector<PreparedModel>> PrepareTargets(const PlanOptions& options,
                                                          const Observer& observer) {
  // The options come first, so that a mistake in them does not wait for a large file to be read.
  WHET_ASSIGN_OR_RETURN(const std::vector<ListedTarget> targets,
                        ParseTargetList(options.target, static_cast<int>(options.threads)));
  std::vector<PreparedModel> prepared;
  for (const ListedTarget& listed : targets) {
    WHET_ASSIGN_OR_RETURN(prepared.emplace_back(), ReadOptions(options, listed));
  }

  // The file becomes expressions, and those become every workload that some choice of fusions,
  // layouts and backends would run. Nothing is chosen yet, because the choice depends on records,
  // and records are looked up by these workloads' keys.
  observer.on_phase("loading");
  WHET_ASSIGN_OR_RETURN(prepared.front().model, LoadModel(options.model_path, options.model));
  for (size_t i = 1; i < prepared.size(); ++i) prepared[i].model = prepared.front().model;
  for (PreparedModel& each : prepared) {
    NoteWeightFacts(each.target, each.model);
    observer.on_pass("import", each.model.program);
    WHET_ASSIGN_OR_RETURN(each.alternatives,
                          FindAlternatives(each.model, each.scope, observer.on_pass));
    each.alternatives.model_key = ModelKey(each.model, options.model);
  }
  return prepared;
}

absl::StatusOr<PreparedModel> PrepareModel(const PlanOptions& options, const Observer& observer) {
  WHET_RETURN_IF_ERROR(ParseTarget(options.target).status());
  WHET_ASSIGN_OR_RETURN(std::vector<PreparedModel> prepared, PrepareTargets(options, observer));
  return std::move(prepared.front());
}

absl::Status CheckLibrariesInstalled(const PreparedModel& prepared) {
  for (const std::string& backend : prepared.scope.Libraries()) {
    WHET_RETURN_IF_ERROR(InstalledLibrary(backend).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::LookupResponse> FetchRecords(const PreparedModel& prepared, const Store& store) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<RecordClient> client,
                        store.server.empty()
                            ? RecordClient::OpenFile(store.db)
                            : RecordClient::Connect(store.server, store.credentials));
  WHET_ASSIGN_OR_RETURN(v1::LookupResponse records,
                        client->Lookup(RequestFor(prepared.alternatives, prepared.target)));
  AdoptEarlierPlan(prepared.alternatives, prepared.target, records);
  return records;
}

PlannedModel PlanModel(PreparedModel prepared, const v1::LookupResponse& records) {
  PlannedModel planned = {std::move(prepared)};
  Evidence evidence = EvidenceOf(records);
  const v1::Mix* mix = ChooseMix(records, planned.target, evidence.records, planned.alternatives);
  if (mix != nullptr) {
    planned.mix = *mix;
    evidence.stored_plan =
        mix->has_plan() ? std::optional(StoredPlanOf(mix->plan())) : std::nullopt;
  }
  GraphPlan chosen = PlanGraph(planned.alternatives, planned.target, evidence);
  planned.records = std::move(evidence.records);
  planned.cover = std::move(chosen.cover);
  planned.partition = std::move(chosen.partition);
  planned.plan = std::move(chosen.plan);
  if (chosen.is_stored) planned.stored_plan = mix != nullptr ? mix->plan() : records.plan();
  TakeDefaultsFromLibraries(planned);
  return planned;
}

absl::StatusOr<std::vector<PlannedModel>> LookUpTargets(const PlanOptions& model,
                                                        const Store& store,
                                                        const LookupOptions& options,
                                                        const Observer& observer) {
  WHET_ASSIGN_OR_RETURN(std::vector<PreparedModel> prepared, PrepareTargets(model, observer));
  // A build for another machine loads that machine's libraries, so this one need not have them.
  if (model.target == "host") WHET_RETURN_IF_ERROR(CheckLibrariesInstalled(prepared.front()));

  std::vector<v1::LookupResponse> records(prepared.size());
  std::string unreachable;
  for (size_t i = 0; i < prepared.size() && unreachable.empty(); ++i) {
    absl::StatusOr<v1::LookupResponse> found = FetchRecords(prepared[i], store);
    if (options.allow_unreachable && !store.server.empty() &&
        (absl::IsUnavailable(found.status()) || absl::IsDeadlineExceeded(found.status()))) {
      unreachable = Cat(found.status().message());
      records.assign(prepared.size(), {});
    } else {
      WHET_ASSIGN_OR_RETURN(records[i], std::move(found));
    }
  }
  if (store.server.empty() && !store.is_default && !DatabaseExists(store.db).value_or(true)) {
    observer.on_note(Cat(store.db, " does not exist, so there are no records"));
  }

  observer.on_phase("planning");
  std::vector<PlannedModel> planned;
  for (size_t i = 0; i < prepared.size(); ++i) {
    planned.push_back(PlanModel(std::move(prepared[i]), records[i]));
  }
  PlanAgainWithSharedLayouts(planned);
  for (PlannedModel& each : planned) {
    if (!unreachable.empty()) {
      each.unreachable = unreachable;
      for (WorkloadPlan& plan : each.plan.workloads) plan.difference = unreachable;
    }
    if (options.tune_misses) {
      WHET_ASSIGN_OR_RETURN(each.queued_job, QueueMisses(each, store, observer));
    }
  }
  return planned;
}

absl::StatusOr<PlannedModel> LookUpModel(const PlanOptions& model, const Store& store,
                                         const LookupOptions& options, const Observer& observer) {
  WHET_RETURN_IF_ERROR(ParseTarget(model.target).status());
  WHET_ASSIGN_OR_RETURN(std::vector<PlannedModel> planned,
                        LookUpTargets(model, store, options, observer));
  return std::move(planned.front());
}

absl::Status CheckOutput(const BuildOptions& options, const Store& store) {
  WHET_RETURN_IF_ERROR(CheckBuildOptions(options));
  return CheckNotDatabase(options.path, store);
}

absl::StatusOr<BuiltLibrary> CompilePlan(PlannedModel& planned, BuildOptions options) {
  return CompilePlans({&planned, 1}, std::move(options), {});
}

absl::StatusOr<CompileResult> CompileModel(const PlanOptions& model, const Store& store,
                                           const CompileOptions& options, Observer observer) {
  WHET_RETURN_IF_ERROR(CheckOutput(options.build, store));
  WHET_ASSIGN_OR_RETURN(std::vector<Dump> dumps, StartDumps(options.dump, model));
  size_t imports = 0;  // Each target's passes begin with one.
  if (!dumps.empty()) {
    observer.on_pass = [&](std::string_view pass, const Program& graph) {
      if (pass == "import") ++imports;
      dumps[imports - 1].WriteGraph(pass, graph);
    };
  }
  // Misses are queued before `require_tuned` is checked, so that a later build can meet it.
  const LookupOptions lookup = {.tune_misses = options.tune_misses, .allow_unreachable = true};
  CompileResult result;
  WHET_ASSIGN_OR_RETURN(result.planned, LookUpTargets(model, store, lookup, observer));
  for (size_t i = 0; i < dumps.size(); ++i) {
    const PlannedModel& each = result.planned[i];
    WHET_RETURN_IF_ERROR(dumps[i].WritePlan(each.partition, each.plan, each.target));
  }
  if (options.require_tuned && !std::ranges::all_of(result.planned, IsFullyTuned)) return result;

  // The library is written last, so that no failure leaves a new one beside an old depfile.
  if (!options.depfile.empty()) {
    WHET_RETURN_IF_ERROR(
        WriteDepfile(options.depfile, options.build.path, result.planned.front(), store));
  }
  observer.on_phase("compiling");
  WHET_ASSIGN_OR_RETURN(result.library, CompilePlans(result.planned, options.build, dumps));
  return result;
}

}  // namespace whet
