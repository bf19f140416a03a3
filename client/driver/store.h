// Where records live: in a database file, or at a daemon.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/credentials.h"

namespace whet {

// Exactly one of `db` and `server` is set.
struct Store {
  std::string db;
  bool is_default = false;    // The user did not name `db`.
  CredentialSources sources;  // Read only if a daemon turns out to serve `db`.
  std::string server;
  Credentials credentials;  // For `server`.
};

// Checks the address and reads the credentials. Does not connect.
absl::StatusOr<Store> DaemonStore(const std::string& address, const CredentialSources& sources);

// The daemon that serves `store.db` now, if there is one, and otherwise `store` itself.
absl::StatusOr<Store> LiveStore(const Store& store);

// Call it before writing. The folder of a database that the user named is theirs to make.
absl::Status MakeDefaultFolder(const Store& store);

// Fails if writing `output` would replace the store's database.
absl::Status CheckNotDatabase(const std::string& output, const Store& store);

}  // namespace whet
