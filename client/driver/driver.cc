// The steps from a file to a library, in the order in which they run. Jobs are in tune.cc.
#include "client/driver/driver.h"

#include <algorithm>
#include <utility>

#include "client/client.h"
#include "client/driver/depfile.h"
#include "client/driver/load_model.h"
#include "client/driver/seen_sizes.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/turns.h"
#include "database/planning/size_mix.h"
#include "database/planning/stored.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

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

bool IsFullyTuned(const PlannedModel& planned) {
  const auto exact = [](const WorkloadPlan& plan) { return plan.match == Match::kExact; };
  return planned.unreachable.empty() && std::ranges::all_of(planned.plan.workloads, exact);
}

}  // namespace

absl::StatusOr<PreparedModel> PrepareModel(const PlanOptions& options, const Observer& observer) {
  // The options come first, so that a mistake in them does not wait for a large file to be read.
  PreparedModel prepared = {options};
  WHET_ASSIGN_OR_RETURN(prepared.target, ParseTarget(options.target));
  if (options.threads != 0) prepared.target.threads = static_cast<int>(options.threads);
  const std::vector<std::string> backends = NamesIn(options.backends);
  if (backends.empty()) return BadInput("--backends needs one or more of llvm, dnnl and blas");
  absl::StatusOr<Scope> scope = MakeScope(backends, NamesIn(options.layouts), prepared.target);
  WHET_RETURN_IF_ERROR(Annotate(scope.status(), Cat("--backends ", options.backends)));
  prepared.scope = *std::move(scope);
  absl::StatusOr<Without> without = ParseWithout(NamesIn(options.without));
  WHET_RETURN_IF_ERROR(Annotate(without.status(), Cat("--without ", options.without)));
  prepared.scope.without = *std::move(without);

  // The file becomes expressions, and those become every workload that some choice of fusions,
  // layouts and backends would run. Nothing is chosen yet, because the choice depends on records,
  // and records are looked up by these workloads' keys.
  observer.on_phase("loading");
  WHET_ASSIGN_OR_RETURN(prepared.model, LoadModel(options.model_path, options.model));
  observer.on_pass("import", prepared.model.program);
  WHET_ASSIGN_OR_RETURN(prepared.alternatives,
                        FindAlternatives(prepared.model, prepared.scope, observer.on_pass));
  prepared.alternatives.model_key = ModelKey(prepared.model, options.model);
  return prepared;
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
  if (!planned.scope.Allows(kGeneratedBackend)) TakeDefaultsFromLibraries(planned);
  return planned;
}

absl::StatusOr<PlannedModel> LookUpModel(const PlanOptions& model, const Store& store,
                                         const LookupOptions& options, const Observer& observer) {
  WHET_ASSIGN_OR_RETURN(PreparedModel prepared, PrepareModel(model, observer));
  // A build for another machine loads that machine's libraries, so this one need not have them.
  if (model.target == "host") WHET_RETURN_IF_ERROR(CheckLibrariesInstalled(prepared));

  absl::StatusOr<v1::LookupResponse> records = FetchRecords(prepared, store);
  std::string unreachable;
  if (options.allow_unreachable && !store.server.empty() &&
      (absl::IsUnavailable(records.status()) || absl::IsDeadlineExceeded(records.status()))) {
    unreachable = Cat(records.status().message());
    records = v1::LookupResponse();
  }
  WHET_RETURN_IF_ERROR(records.status());
  if (store.server.empty() && !store.is_default && !DatabaseExists(store.db).value_or(true)) {
    observer.on_note(Cat(store.db, " does not exist, so there are no records"));
  }

  observer.on_phase("planning");
  PlannedModel planned = PlanModel(std::move(prepared), *records);
  if (!unreachable.empty()) {
    planned.unreachable = unreachable;
    for (WorkloadPlan& plan : planned.plan.workloads) plan.difference = unreachable;
  }
  if (options.tune_misses) {
    WHET_ASSIGN_OR_RETURN(planned.queued_job, QueueMisses(planned, store, observer));
  }
  return planned;
}

absl::Status CheckOutput(const BuildOptions& options, const Store& store) {
  WHET_RETURN_IF_ERROR(CheckBuildOptions(options));
  return CheckNotDatabase(options.path, store);
}

absl::StatusOr<BuiltLibrary> CompilePlan(PlannedModel& planned, BuildOptions options,
                                         const std::optional<Dump>& dump) {
  options.flags = KeptFlags(planned.options.model);
  Model model = planned.model;
  planned.model.weights.clear();
  WHET_ASSIGN_OR_RETURN(Executable executable,
                        CompileExecutable(std::move(model), planned.partition, planned.plan,
                                          planned.target, options.ForExecutable()));
  if (dump) WHET_RETURN_IF_ERROR(dump->WriteKernels(executable));
  return WriteLibrary(std::move(executable), options.path);
}

absl::StatusOr<CompileResult> CompileModel(const PlanOptions& model, const Store& store,
                                           const CompileOptions& options, Observer observer) {
  WHET_RETURN_IF_ERROR(CheckOutput(options.build, store));
  std::optional<Dump> dump;
  if (!options.dump.empty()) {
    WHET_ASSIGN_OR_RETURN(dump, Dump::Start(options.dump, model.model_path));
    observer.on_pass = std::bind_front(&Dump::WriteGraph, &*dump);
  }
  // Misses are queued before `require_tuned` is checked, so that a later build can meet it.
  const LookupOptions lookup = {.tune_misses = options.tune_misses, .allow_unreachable = true};
  CompileResult result;
  WHET_ASSIGN_OR_RETURN(result.planned, LookUpModel(model, store, lookup, observer));
  const PlannedModel& planned = result.planned;
  if (dump) WHET_RETURN_IF_ERROR(dump->WritePlan(planned.partition, planned.plan, planned.target));
  if (options.require_tuned && !IsFullyTuned(planned)) return result;

  // The library is written last, so that no failure leaves a new one beside an old depfile.
  if (!options.depfile.empty()) {
    WHET_RETURN_IF_ERROR(WriteDepfile(options.depfile, options.build.path, planned, store));
  }
  observer.on_phase("compiling");
  WHET_ASSIGN_OR_RETURN(result.library, CompilePlan(result.planned, options.build, dump));
  return result;
}

}  // namespace whet
