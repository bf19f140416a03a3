// The tables, and how a file of an earlier version gets them. docs/formats.md describes them.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"

namespace whet {

// Script i takes a database from version i to version i + 1, and version 0 is an empty file. A
// released script never changes: append another.
std::span<const char* const> Migrations();

// Fails if the file is not a Whet database, or has a version after `latest`.
absl::StatusOr<int> SchemaVersion(Sqlite& sqlite, int latest);

// Runs the scripts that the file has not had, all or none of them.
absl::Status Migrate(Sqlite& sqlite, std::span<const char* const> migrations);

}  // namespace whet
