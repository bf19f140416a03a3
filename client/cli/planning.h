// From the command line to a plan: what `tune`, `lookup` and `compile` have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/load_model.h"
#include "client/cli/output.h"
#include "client/cli/store.h"
#include "compiler/graph/planning/graph_plan.h"
#include "proto/whet.pb.h"

namespace whet {

struct PlanFlags {
  std::string model_path;
  ModelFlags model;
  std::string target = "host";
  std::string backends = kGeneratedBackend;
  std::string without;
  int64_t threads = 0;  // 0 if not given.
  StoreFlags store;
  bool require_tuned = false;
  bool tune_misses = false;
  // Internal, for benchmarks: the only layouts to use.
  std::string layouts;
};

// MODEL, --dim, --shape, --outputs, --target, --threads, --backends, --without, --db and --server.
void AddPlanFlags(Command& command, PlanFlags& flags);
// The same without MODEL, --db and --server.
void AddModelFlags(Command& command, PlanFlags& flags);
// --require-tuned and --tune-misses.
void AddMissFlags(Command& command, PlanFlags& flags);

// Fails if writing `output` would replace the database that the flags name.
absl::Status CheckSparesDatabase(const PlanFlags& flags, const std::string& output);

struct PlannedModel {
  Model model;
  Target target;
  Scope scope;
  Alternatives alternatives;

  std::vector<Record> records;  // All that the plan was chosen from.
  Cover cover;
  Partition partition;
  Plan plan;
  // If the plan has won a round of whole models: how that went.
  std::optional<v1::Plan> standing;
  // Why the daemon gave no records, if it could not be reached.
  std::string unreachable;
};

enum class IfUnreachable : uint8_t { kFail, kUseDefaults };

// Loads the model and plans it from the records that the flags point to. A database that does not
// exist holds no records.
absl::StatusOr<PlannedModel> LoadAndPlan(const PlanFlags& flags,
                                         IfUnreachable policy = IfUnreachable::kFail);

// The two halves of LoadAndPlan. The first stops after `alternatives`.
absl::StatusOr<PlannedModel> LoadUnplanned(const PlanFlags& flags);
absl::Status PlanFrom(const Store& store, PlannedModel& planned);

// Fails, saying what to install, if the model is for this machine and a backend's library is
// missing.
absl::Status CheckLibraries(const PlanFlags& flags, const PlannedModel& planned);

// A job that tunes the model, without its limits.
v1::JobSpec JobFor(const PlanFlags& flags, const PlannedModel& planned);

std::string TuneCommandLine(const PlanFlags& flags);

}  // namespace whet
