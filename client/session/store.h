// Where a session's records live.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "client/session/options.h"

namespace whet::session {

// Chosen once, as `whet` would choose it then, so that it does not follow the working directory or
// the environment. At most one of `db` and `server` is set, and neither if there is no home.
struct Store {
  static Store Choose(const Options& options);

  // The flags that make `whet` use it.
  std::vector<std::string> Flags() const;
  // Call it before a child that writes records. Fails if there is no store.
  void PrepareForWriting() const;

  // Tells stores apart.
  std::string Name() const;
  // Changes whenever the records may have. Absent if that cannot be known without asking.
  std::optional<std::string> Stamp() const;
  // The stamp of no store, and of a database that does not exist.
  static constexpr char kEmpty[] = "empty";

  std::filesystem::path db;
  bool is_default = false;  // The user did not name `db`.
  std::string server;
  std::vector<std::string> credential_flags;
};

}  // namespace whet::session
