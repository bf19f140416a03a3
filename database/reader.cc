#include "database/reader.h"

#include <filesystem>

#include "database/columns.h"
#include "database/lookup.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kRecentJobs = 20;

absl::StatusOr<std::unique_ptr<Sqlite>> OpenMigrated(const std::string& path, Sqlite::Mode mode,
                                                     std::span<const char* const> migrations) {
  const int latest = static_cast<int>(migrations.size());
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, Sqlite::Open(path, mode));
  WHET_ASSIGN_OR_RETURN(const int version, SchemaVersion(*sqlite, latest));
  if (version == latest) return sqlite;
  if (version == 0) return nullptr;
  const auto migrated_copy = [&](auto open) -> absl::StatusOr<std::unique_ptr<Sqlite>> {
    WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> copy, open(path));
    WHET_RETURN_IF_ERROR(sqlite->CopyTo(*copy));
    WHET_RETURN_IF_ERROR(Migrate(*copy, migrations));
    return copy;
  };
  absl::StatusOr<std::unique_ptr<Sqlite>> copy = migrated_copy(Sqlite::OpenPrivate);
  // A full disk must not keep anyone from reading their records.
  if (absl::IsResourceExhausted(copy.status())) return migrated_copy(Sqlite::OpenInMemory);
  return copy;
}

bool IsAbsentOrEmpty(const std::string& path) {
  std::error_code ignored;
  return !std::filesystem::exists(path, ignored) || std::filesystem::is_empty(path, ignored);
}

}  // namespace

absl::StatusOr<bool> DatabaseExists(const std::string& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (status.type() == std::filesystem::file_type::not_found) return false;
  if (error) return BadInput("cannot open ", path, ": ", error.message());
  if (!std::filesystem::is_regular_file(status)) {
    return BadInput(path, " is not a Whet database: it is not a file");
  }
  // SQLite would take a file of one byte for an empty database.
  if (std::filesystem::file_size(path, error) == 1) {
    return BadInput(path, " is not a Whet database");
  }
  return true;
}

absl::StatusOr<std::unique_ptr<Sqlite>> OpenForReading(const std::string& path,
                                                       std::span<const char* const> migrations) {
  WHET_ASSIGN_OR_RETURN(const bool exists, DatabaseExists(path));
  if (!exists) return nullptr;
  absl::StatusOr<std::unique_ptr<Sqlite>> sqlite =
      OpenMigrated(path, Sqlite::Mode::kRead, migrations);
  // A file that was copied while it had a writer, or closed on a full disk, is still in WAL mode. A
  // read-only folder or a full disk cannot hold its log, so it is opened as immutable.
  if ((absl::IsPermissionDenied(sqlite.status()) || absl::IsResourceExhausted(sqlite.status())) &&
      IsAbsentOrEmpty(path + "-wal") && IsAbsentOrEmpty(path + "-journal")) {
    return OpenMigrated(path, Sqlite::Mode::kImmutable, migrations);
  }
  return sqlite;
}

absl::StatusOr<std::unique_ptr<Sqlite>> OpenExisting(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(const bool exists, DatabaseExists(path));
  if (!exists) return absl::NotFoundError(Cat(path, " does not exist"));
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, OpenForReading(path));
  if (sqlite == nullptr) return BadInput(path, " is not a Whet database: it is empty");
  return sqlite;
}

absl::StatusOr<DatabaseReader> DatabaseReader::Open(const std::string& path, Stemmer stem) {
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, OpenForReading(path));
  return DatabaseReader(std::move(sqlite), stem);
}

absl::StatusOr<v1::LookupResponse> DatabaseReader::Lookup(const v1::LookupRequest& request) {
  return sqlite_ == nullptr ? v1::LookupResponse() : FindRecords(*sqlite_, request, stem_);
}

absl::StatusOr<v1::Job> DatabaseReader::FindJob(int64_t id) {
  absl::StatusOr<v1::Job> job = absl::NotFoundError(Cat("there is no job ", id));
  if (sqlite_ == nullptr) return job;
  WHET_RETURN_IF_ERROR(
      sqlite_->Run("SELECT summary FROM jobs WHERE id = ?", {id},
                   [&](const Sqlite::Row& row) { job = ParseSummary(id, row.Text(0)); }));
  return job;
}

absl::StatusOr<std::vector<v1::Job>> DatabaseReader::RecentJobs() {
  std::vector<v1::Job> jobs;
  if (sqlite_ == nullptr) return jobs;
  WHET_RETURN_IF_ERROR(sqlite_->Run(
      "SELECT id, summary FROM jobs WHERE NOT ended UNION "
      "SELECT id, summary FROM jobs WHERE id > (SELECT max(id) FROM jobs) - ? "
      "ORDER BY id",
      {kRecentJobs},
      [&](const Sqlite::Row& row) { jobs.push_back(ParseSummary(row.Integer(0), row.Text(1))); }));
  return jobs;
}

}  // namespace whet
