// From the command line to a plan: what `tune`, `lookup` and `compile` have in common.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/load_model.h"
#include "client/cli/output.h"
#include "client/cli/store.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/plan.h"

namespace whet {

struct PlanFlags {
  std::string model_path;
  ModelFlags model;
  std::string target = "host";
  std::string backends = "llvm";
  int64_t threads = 0;  // 0 if not given.
  StoreFlags store;
  bool require_tuned = false;
};

// MODEL, --dim, --shape, --outputs, --target, --threads, --backends, --db and --server.
void AddPlanFlags(Command& command, PlanFlags& flags);
void AddRequireTunedFlag(Command& command, PlanFlags& flags);

// Fails if writing `output` would replace the database that the flags name.
absl::Status CheckSparesDatabase(const PlanFlags& flags, const std::string& output);

struct PlannedModel {
  Model model;
  Partition partition;
  Target target;
  std::vector<Record> records;  // All that the plan was chosen from.
  Plan plan;
};

// Loads the model and plans it from the records that the flags point to. A database that does not
// exist holds no records.
absl::StatusOr<PlannedModel> LoadAndPlan(const PlanFlags& flags);

// The two halves of LoadAndPlan. The first leaves `records` and `plan` empty.
absl::StatusOr<PlannedModel> LoadUnplanned(const PlanFlags& flags);
absl::Status PlanFrom(const Store& store, PlannedModel& planned);

// Does nothing if every workload is tuned. Otherwise says what is missing and which `tune` command
// would fill it: as a MissingRecords failure under --require-tuned, and else on standard error.
absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned);

}  // namespace whet
