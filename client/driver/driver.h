// The path from a model's file to a library, as plain functions:
//
//   file --PrepareModel--> PreparedModel --PlanModel--> PlannedModel --CompilePlan--> .so, .h
//                                              ^ records
//
// CompileModel takes the whole path, and LookUpModel stops at the plan. TuneModel runs a job that
// adds records before it plans. Nothing here prints or handles signals. Options mean what the flags
// of the same names do, and error messages name those flags.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/driver/dump.h"
#include "client/driver/model_flags.h"
#include "client/driver/observer.h"
#include "client/driver/store.h"
#include "compiler/artifact/build.h"
#include "compiler/graph/planning/graph_plan.h"

namespace whet {

// Which model to plan, for which machine, and by what means. Lists are separated by commas.
struct PlanOptions {
  std::string model_path;
  ModelFlags model;
  std::string target = "host";
  std::string backends = kGeneratedBackend;
  std::string without;
  int64_t threads = 0;  // 0 for those that `target` spells out, or else 1.
  std::string layouts;  // For benchmarks: if not empty, the only layouts to use.
};

// A model, and all the ways to compute it. No record has been read yet.
struct PreparedModel {
  PlanOptions options;
  Model model;
  Target target;
  Scope scope;
  Alternatives alternatives;
};

struct PlannedModel : PreparedModel {
  std::vector<Record> records;  // All that the plan was chosen from.
  Cover cover;
  Partition partition;
  Plan plan;
  // If the plan is one that was stored for winning its finals: the times measured there.
  std::optional<v1::Plan> stored_plan;
  std::optional<v1::Mix> mix;         // The sizes that it is for, if not the typical ones.
  std::string unreachable;            // Why the daemon gave no records, if it could not be reached.
  std::optional<int64_t> queued_job;  // The job that `tune_misses` left with the daemon.
};

// One for each target that `options` lists, the most capable first. Each has its own `target` among
// its options, and they share the weights.
absl::StatusOr<std::vector<PreparedModel>> PrepareTargets(const PlanOptions& options,
                                                          const Observer& observer = {});
// Refuses a list of targets.
absl::StatusOr<PreparedModel> PrepareModel(const PlanOptions& options,
                                           const Observer& observer = {});

// Fails, saying what to install, if this machine lacks the library of one of the model's backends.
absl::Status CheckLibrariesInstalled(const PreparedModel& prepared);

// The records of every alternative. A database that does not exist holds none.
absl::StatusOr<v1::LookupResponse> FetchRecords(const PreparedModel& prepared, const Store& store);

PlannedModel PlanModel(PreparedModel prepared, const v1::LookupResponse& records);

// Leaves a job with the daemon if a workload has no record or a stale one, and gives its number. A
// job that waits for the same model already is not queued again. Fails only if the store has no
// daemon or its credentials cannot be read: a job that cannot be queued does not stop a build.
absl::StatusOr<std::optional<int64_t>> QueueMisses(const PlannedModel& planned, const Store& store,
                                                   const Observer& observer);

// The same for the sizes that a process has run, as ReadSeenSizes gives them: leaves a job unless
// sizes near them are tuned already. Fails if the daemon cannot be reached.
absl::StatusOr<std::optional<v1::Job>> QueueSeenSizes(PreparedModel prepared, const v1::Mix& seen,
                                                      const Store& store);

struct LookupOptions {
  bool tune_misses = false;        // Call QueueMisses.
  bool allow_unreachable = false;  // Plan with no records if the daemon cannot be reached.
};
// The plans of a library, in the order of PrepareTargets. Each is from its own target's records,
// and where there are none they are brought to the same weight layouts.
absl::StatusOr<std::vector<PlannedModel>> LookUpTargets(const PlanOptions& model,
                                                        const Store& store,
                                                        const LookupOptions& options = {},
                                                        const Observer& observer = {});
// Refuses a list of targets.
absl::StatusOr<PlannedModel> LookUpModel(const PlanOptions& model, const Store& store,
                                         const LookupOptions& options = {},
                                         const Observer& observer = {});

// The faults that would keep a library from being written, to be found before any long work.
absl::Status CheckOutput(const BuildOptions& options, const Store& store);

// Takes the weights out of `planned`, so that they are freed before linking. The library keeps the
// model's own flags in place of `options.flags`.
absl::StatusOr<BuiltLibrary> CompilePlan(PlannedModel& planned, BuildOptions options);

struct CompileOptions {
  BuildOptions build;
  std::string depfile;         // If not empty, where to write a rule for Make or Ninja.
  std::string dump;            // If not empty, the folder for a Dump, or one for each target.
  bool require_tuned = false;  // Write nothing unless every workload has a record of its own.
  bool tune_misses = false;
};
struct CompileResult {
  std::vector<PlannedModel> planned;    // As from LookUpTargets.
  std::optional<BuiltLibrary> library;  // Absent if `require_tuned` was not met.
};
// A daemon that cannot be reached is no failure: see PlannedModel::unreachable.
absl::StatusOr<CompileResult> CompileModel(const PlanOptions& model, const Store& store,
                                           const CompileOptions& options, Observer observer = {});

struct TuneOptions {
  // Wall time from `start`, apart from any wait for a worker or for the database.
  absl::Duration time = absl::InfiniteDuration();
  absl::Time start = absl::Now();
  bool will_compile = false;  // Leave enough of `time` for CompilePlan.
  int64_t trials = 0;         // 0 for no limit. A job needs this limit or `time`.
  int64_t seed = 0;
  int64_t priority = 0;
  bool detach = false;  // Return as soon as the daemon has the job.
  v1::Mix seen;         // Sizes that were run, as ReadSeenSizes gives them. May be empty.
};
struct TuneResult {
  v1::Job job;  // As it ended, which may be as failed or cancelled.
  PlannedModel planned;
};
// Gives the job to the store's daemon, or else runs a daemon and a worker in this process, whose
// `main` must then start as measure/worker.h says. `stop` cancels the job and keeps what it found.
absl::StatusOr<TuneResult> TuneModel(PreparedModel prepared, const Store& store,
                                     const TuneOptions& options, const Observer& observer = {},
                                     const std::stop_token& stop = {});

}  // namespace whet
