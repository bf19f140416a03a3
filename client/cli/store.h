// Where records live, from --db, --server and the environment.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/command.h"

namespace whet {

struct StoreFlags {
  std::string db;
  std::string server;
};

// --db, --server and the credentials for it.
void AddStoreFlags(Command& command, StoreFlags& flags);
// --ca and --token-file, which apply to every connection that the command makes.
void AddCredentialFlags(Command& command);

// Exactly one of `db` and `server` is set.
struct Store {
  std::string db;
  std::string server;
  bool is_default = false;  // Nothing named it.
};

// A flag comes first, then WHET_SERVER or WHET_DB, then whet/records.db under XDG_DATA_HOME.
// Touches no database. Fails if a server is chosen and the credentials cannot be read.
absl::StatusOr<Store> ChooseStore(const StoreFlags& flags);

// As ChooseStore, but a file that a daemon serves stands for that daemon.
absl::StatusOr<Store> ChooseLiveStore(const StoreFlags& flags);

// For the commands that take only one of the two flags.
absl::StatusOr<Store> ChooseDatabase(const std::string& flag);
absl::StatusOr<std::string> ChooseServer(const std::string& flag);

// Before writing. The folder of a database that the user named is theirs to make.
absl::Status MakeDefaultFolder(const Store& store);

inline constexpr char kDefaultAddress[] = "127.0.0.1:7461";

}  // namespace whet
