#include "database/reader.h"

#include <filesystem>
#include <set>

#include "database/columns.h"
#include "database/schema.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMaxNearMatches = 32;
constexpr int kRecentJobs = 20;

// The rows of `source`, as c, that meet `condition`, with their workloads as w and points as p.
// CROSS JOIN fixes the order of the loops, so that the time does not grow with the database.
std::string RecordQuery(const char* source, const char* condition) {
  return Cat(
      "SELECT c.trial, w.key, w.family, p.sizes, p.target, c.backend, c.implementation, "
      "  c.weight_layout, c.schedule, c.cost * p.unit_us, p.default_cost * p.unit_us, "
      "  p.generator_version, workers.machine, rounds.unix_ms "
      "FROM workloads AS w CROSS JOIN points AS p ON p.workload = w.id CROSS JOIN ",
      source,
      " AS c ON c.point = p.id CROSS JOIN trials ON trials.id = c.trial "
      "  CROSS JOIN rounds ON rounds.id = trials.round "
      "  CROSS JOIN workers ON workers.id = rounds.worker "
      "WHERE w.key_version = ?1 AND NOT EXISTS ("
      "  SELECT 1 FROM points AS newer CROSS JOIN confirmed ON confirmed.point = newer.id "
      "  WHERE (newer.workload, newer.target, newer.sizes) = (p.workload, p.target, p.sizes) "
      "    AND newer.generator_version > p.generator_version) AND ",
      condition);
}

v1::Record ReadRecord(const Sqlite::Row& row) {
  v1::Record record;
  record.set_trial(row.Integer(0));
  record.set_key(row.Text(1));
  record.set_family(row.Text(2));
  for (const auto& [name, size] : ParseSizesText(row.Text(3))) {
    (*record.mutable_sizes())[name] = size;
  }
  record.set_target(row.Text(4));
  record.set_backend(row.Text(5));
  record.set_implementation(row.Text(6));
  record.set_weight_layout(row.Text(7));
  record.set_schedule(row.Text(8));
  record.set_cost_us(row.Real(9));
  record.set_default_cost_us(row.Real(10));
  record.set_generator_version(static_cast<int>(row.Integer(11)));
  record.set_machine(row.Text(12));
  record.set_measured_unix_ms(row.Integer(13));
  return record;
}

absl::Status FindRecords(Sqlite& sqlite, const v1::LookupRequest& request,
                         v1::LookupResponse& response) {
  // Every confirmed trial here of a schedule that is a record at some size.
  static const std::string exact = RecordQuery(
      "confirmed",
      "w.key = ?2 AND p.target = ?3 AND EXISTS ("
      "  SELECT 1 FROM points AS other CROSS JOIN records ON records.point = other.id "
      "  WHERE (other.workload, other.target, other.generator_version, records.schedule) = "
      "        (p.workload, p.target, p.generator_version, c.schedule)) "
      "ORDER BY p.sizes, c.cost, c.schedule");
  static const std::string other_targets =
      RecordQuery("records",
                  "w.key = ?2 AND p.target != ?3 "
                  "ORDER BY c.cost * p.unit_us, p.target, p.sizes, c.schedule LIMIT ?4");
  static const std::string same_family =
      RecordQuery("records",
                  "w.family = ?2 AND w.key != ?5 "
                  "ORDER BY p.target != ?3, w.key, p.target, p.sizes, c.cost, c.schedule LIMIT ?4");

  std::set<int64_t> trials;
  const auto add = [&](const Sqlite::Row& row) {
    if (trials.insert(row.Integer(0)).second) *response.add_records() = ReadRecord(row);
  };
  const int version = request.key_version();
  const std::string& target = request.target();
  for (const v1::LookupRequest::Query& query : request.queries()) {
    WHET_RETURN_IF_ERROR(sqlite.Run(exact, {version, query.key(), target}, add));
    WHET_RETURN_IF_ERROR(
        sqlite.Run(other_targets, {version, query.key(), target, kMaxNearMatches}, add));
    if (query.family().empty()) continue;
    WHET_RETURN_IF_ERROR(sqlite.Run(
        same_family, {version, query.family(), target, kMaxNearMatches, query.key()}, add));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Sqlite>> OpenChecked(const std::string& path, Sqlite::Mode mode) {
  const int latest = static_cast<int>(Migrations().size());
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, Sqlite::Open(path, mode));
  WHET_ASSIGN_OR_RETURN(const int version, SchemaVersion(*sqlite, latest));
  if (version == 0) return nullptr;
  return sqlite;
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
  if (std::filesystem::file_size(path, error) == 1)
    return BadInput(path, " is not a Whet database");
  return true;
}

absl::StatusOr<DatabaseReader> DatabaseReader::Open(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(const bool exists, DatabaseExists(path));
  if (!exists) return DatabaseReader(nullptr);
  absl::StatusOr<std::unique_ptr<Sqlite>> sqlite = OpenChecked(path, Sqlite::Mode::kRead);
  // A file copied from under its writer asks for a log, which a read-only folder cannot be given.
  std::error_code ignored;
  if (absl::IsPermissionDenied(sqlite.status()) &&
      !std::filesystem::exists(path + "-wal", ignored) &&
      !std::filesystem::exists(path + "-journal", ignored)) {
    sqlite = OpenChecked(path, Sqlite::Mode::kImmutable);
  }
  WHET_RETURN_IF_ERROR(sqlite.status());
  return DatabaseReader(*std::move(sqlite));
}

absl::StatusOr<v1::LookupResponse> DatabaseReader::Lookup(const v1::LookupRequest& request) {
  v1::LookupResponse response;
  if (sqlite_ == nullptr) return response;
  WHET_RETURN_IF_ERROR(
      sqlite_->Transaction([&] { return FindRecords(*sqlite_, request, response); }));
  return response;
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
      "SELECT id, summary FROM jobs WHERE NOT ended OR id > (SELECT max(id) FROM jobs) - ? "
      "ORDER BY id",
      {kRecentJobs},
      [&](const Sqlite::Row& row) { jobs.push_back(ParseSummary(row.Integer(0), row.Text(1))); }));
  return jobs;
}

}  // namespace whet
