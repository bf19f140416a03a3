#include "client/cli/store.h"

#include <filesystem>

#include "database/sqlite/writer_lock.h"
#include "proto/credentials.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {

void AddStoreFlags(Command& command, StoreFlags& flags) {
  command.Option("--db", "FILE", flags.db,
                 "The database (default: $WHET_DB, or whet/records.db in $XDG_DATA_HOME)");
  command.Option("--server", "HOST:PORT", flags.server,
                 "A daemon to use instead (default: $WHET_SERVER)");
  AddCredentialFlags(command);
}

void AddCredentialFlags(Command& command) {
  command.EnvironmentOption("--ca", "FILE", "WHET_CA",
                            "Use TLS, and trust this certificate (default: $WHET_CA)");
  command.EnvironmentOption("--token-file", "FILE", "WHET_TOKEN_FILE",
                            "The token for the daemon (default: $WHET_TOKEN_FILE, or $WHET_TOKEN)");
}

absl::StatusOr<Store> ChooseStore(const StoreFlags& flags) {
  if (!flags.db.empty() && !flags.server.empty()) {
    return BadInput("give --db or --server, not both");
  }
  if (flags.db.empty() && flags.server.empty() && !Environment("WHET_SERVER").empty() &&
      !Environment("WHET_DB").empty()) {
    return BadInput("WHET_DB and WHET_SERVER are both set: unset one, or give --db or --server");
  }
  if (!flags.db.empty() || (flags.server.empty() && Environment("WHET_SERVER").empty())) {
    return ChooseDatabase(flags.db);
  }
  WHET_ASSIGN_OR_RETURN(std::string server, ChooseServer(flags.server));
  return Store{.server = std::move(server)};
}

absl::StatusOr<Store> ChooseLiveStore(const StoreFlags& flags) {
  WHET_ASSIGN_OR_RETURN(Store store, ChooseStore(flags));
  if (!store.server.empty()) return store;
  const std::string address = WriterLock::Advertised(store.db);
  return address.empty() ? store : ChooseStore({.server = address});
}

absl::StatusOr<Store> ChooseDatabase(const std::string& flag) {
  if (!flag.empty()) return Store{.db = flag};
  if (std::string db = Environment("WHET_DB"); !db.empty()) return Store{.db = std::move(db)};
  std::string folder = Environment("XDG_DATA_HOME");
  if (folder.empty()) {
    const std::string home = Environment("HOME");
    if (home.empty()) return BadInput("neither HOME nor XDG_DATA_HOME is set: give --db FILE");
    folder = Cat(home, "/.local/share");
  }
  return Store{.db = Cat(folder, "/whet/records.db"), .is_default = true};
}

absl::Status MakeDefaultFolder(const Store& store) {
  if (!store.is_default) return absl::OkStatus();
  const std::filesystem::path folder = std::filesystem::path(store.db).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return BadInput("cannot make ", folder.string(), ": ", error.message(), "; give --db FILE");
}

absl::StatusOr<std::string> ChooseServer(const std::string& flag) {
  std::string server = flag.empty() ? Environment("WHET_SERVER") : flag;
  if (server.empty()) return BadInput("give --server HOST:PORT, or set WHET_SERVER");
  WHET_RETURN_IF_ERROR(CheckAddress(server));
  WHET_RETURN_IF_ERROR(CredentialsFromEnvironment().status());
  return server;
}

}  // namespace whet
