// The flags that several commands share, and the variables that stand in for them.
#pragma once

#include <string>

#include "client/cli/command.h"
#include "client/driver/driver.h"

namespace whet {

struct StoreFlags {
  std::string db;
  std::string server;
  // --ca and --token-file overwrite these.
  CredentialSources sources = CredentialSourcesFromEnvironment();
};

// --db and --server, and those of AddCredentialFlags.
void AddStoreFlags(Command& command, StoreFlags& flags);
// --ca and --token-file.
void AddCredentialFlags(Command& command, StoreFlags& flags);

// A flag comes first, then WHET_SERVER or WHET_DB, then whet/records.db under XDG_DATA_HOME.
// Touches no database. Fails if a server is chosen and the credentials cannot be read.
absl::StatusOr<Store> ChooseStore(const StoreFlags& flags);
// As ChooseStore, but a file that a daemon serves stands for that daemon.
absl::StatusOr<Store> ChooseLiveStore(const StoreFlags& flags);
// For the commands that take only one of the two flags.
absl::StatusOr<Store> ChooseDatabase(const StoreFlags& flags);
absl::StatusOr<Store> ChooseServer(const StoreFlags& flags);

struct PlanFlags : PlanOptions {
  StoreFlags store;
  bool require_tuned = false;
  bool tune_misses = false;
};

// --dim, --shape and --outputs.
void AddImportFlags(Command& command, ModelFlags& flags);
// MODEL, --dim, --shape, --outputs, --target, --threads, --backends, --without, --db and --server.
void AddPlanFlags(Command& command, PlanFlags& flags);
// The same without MODEL, --db and --server.
void AddModelFlags(Command& command, PlanFlags& flags);
// --require-tuned and --tune-misses.
void AddMissFlags(Command& command, PlanFlags& flags);

// The `whet tune` command that has the same flags.
std::string TuneCommandLine(const PlanFlags& flags);

// Reads the value of a flag such as --time. A number without a unit means seconds.
absl::StatusOr<absl::Duration> ParseJobTime(const std::string& flag, const std::string& text);

}  // namespace whet
