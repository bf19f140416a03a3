// Reads a database without creating, migrating or changing it, whether or not it has a writer.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/schema.h"
#include "database/sqlite/sqlite.h"
#include "proto/key_stem.h"
#include "proto/whet.pb.h"

namespace whet {

// Fails if there is something at `path` that is not a file.
absl::StatusOr<bool> DatabaseExists(const std::string& path);

// A connection with the latest schema; null if the file does not exist, or is empty. A file with an
// older schema stays as it is, and a private copy is migrated.
absl::StatusOr<std::unique_ptr<Sqlite>> OpenForReading(
    const std::string& path, std::span<const char* const> migrations = Migrations());

// The same, for work on a database as a whole, where a missing or empty file is a mistake.
absl::StatusOr<std::unique_ptr<Sqlite>> OpenExisting(const std::string& path);

// For one thread at a time.
class DatabaseReader {
 public:
  // A file that does not exist, or is empty, reads as a database with nothing in it. Without
  // `stem`, no key has ancestors.
  static absl::StatusOr<DatabaseReader> Open(const std::string& path, Stemmer stem = nullptr);

  // Calls FindRecords. Of several code generators, the latest that has a record answers.
  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request);

  // These two return jobs as they were last stored.
  absl::StatusOr<v1::Job> FindJob(int64_t id);
  // Those that have not ended, and the last few. Oldest first.
  absl::StatusOr<std::vector<v1::Job>> RecentJobs();

 private:
  DatabaseReader(std::unique_ptr<Sqlite> sqlite, Stemmer stem)
      : sqlite_(std::move(sqlite)), stem_(stem) {}

  std::unique_ptr<Sqlite> sqlite_;  // Null if there is nothing to read.
  Stemmer stem_;
};

}  // namespace whet
