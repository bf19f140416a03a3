#include "database/browse.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "database/columns.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

// How many points one statement reads, and so one read transaction.
constexpr int kBrowseWindow = 256;

// Those before kPointColumn are text that a search looks in.
constexpr char kBrowsedColumns[] =
    "w.label, w.family, w.key, p.sizes, p.target, c.backend, c.implementation, c.weight_layout, "
    "p.id, c.cost * p.unit_us, p.default_cost * p.unit_us, p.generator_version, c.trial";
constexpr int kPointColumn = 8;
constexpr int kCostColumn = 9;

v1::Record BrowsedRecord(const Sqlite::Row& row) {
  v1::Record record;
  record.set_family(row.Text(1));
  record.set_key(row.Text(2));
  SetSizes(row.Text(3), record);
  record.set_target(row.Text(4));
  record.set_backend(row.Text(5));
  record.set_implementation(row.Text(6));
  record.set_weight_layout(row.Text(7));
  record.set_cost_us(row.Real(kCostColumn));
  record.set_default_cost_us(row.Real(10));
  record.set_generator_version(static_cast<int>(row.Integer(11)));
  record.set_trial(row.Integer(12));
  return record;
}

bool HasAllWords(const Sqlite::Row& row, const std::vector<std::string>& words) {
  if (words.empty()) return true;
  std::string text;
  for (int column = 0; column < kPointColumn; ++column) text.append(row.Text(column)).append(" ");
  absl::AsciiStrToLower(&text);
  return std::ranges::all_of(
      words, [&](const std::string& word) { return text.find(word) != std::string::npos; });
}

// Adds the matches among the points with ids in [lowest, before), and returns the id of the first
// for which the page has no room, if there is one.
absl::StatusOr<std::optional<int64_t>> AddMatches(Sqlite& sqlite, int64_t lowest, int64_t before,
                                                  const std::vector<std::string>& words,
                                                  int page_size, BrowsePage& page) {
  // The fastest confirmed trial that matches is a record, so the slower view is not needed.
  static const std::string sql =
      Cat("SELECT ", kBrowsedColumns,
          " FROM points AS p CROSS JOIN workloads AS w ON w.id = p.workload "
          "  CROSS JOIN confirmed AS c ON c.point = p.id WHERE p.id >= ? AND p.id < ?");
  std::map<int64_t, BrowsedPoint, std::greater<>> found;
  WHET_RETURN_IF_ERROR(sqlite.Run(sql, {lowest, before}, [&](const Sqlite::Row& row) {
    const int64_t id = row.Integer(kPointColumn);
    const auto known = found.find(id);
    if (known != found.end() && known->second.best.cost_us() <= row.Real(kCostColumn)) return;
    if (HasAllWords(row, words)) found[id] = {id, row.Text(0), BrowsedRecord(row)};
  }));
  for (auto& [id, point] : found) {
    if (std::ssize(page.points) == page_size) return id;
    if (point.label.empty()) point.label = point.best.family();
    page.points.push_back(std::move(point));
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<BrowsePage> BrowsePoints(const std::string& database, const BrowseQuery& query) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> sqlite, OpenForReading(database));
  const std::vector<std::string> words = absl::StrSplit(
      absl::AsciiStrToLower(query.words), absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
  BrowsePage page;
  if (sqlite == nullptr) return page;
  WHET_ASSIGN_OR_RETURN(page.newest, sqlite->Integer("SELECT max(id) FROM points"));
  page.next = query.before > 0 ? query.before : std::numeric_limits<int64_t>::max();
  for (int examined = 0; examined < query.most_examined && page.next > 0;
       examined += kBrowseWindow) {
    // 0 if less than a window is left.
    WHET_ASSIGN_OR_RETURN(
        const int64_t lowest,
        sqlite->Integer("SELECT id FROM points WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?",
                        {page.next, kBrowseWindow - 1}));
    WHET_ASSIGN_OR_RETURN(const std::optional<int64_t> left_out,
                          AddMatches(*sqlite, lowest, page.next, words, query.page_size, page));
    page.next = left_out ? *left_out + 1 : lowest;
    if (left_out) break;
  }
  return page;
}

absl::StatusOr<std::vector<v1::Record>> RecordsOfPoint(const std::string& database, int64_t point,
                                                       int limit) {
  static const std::string sql =
      Cat("SELECT ", kBrowsedColumns,
          ", c.schedule, trials.library_version, workers.machine, rounds.unix_ms "
          "FROM points AS p CROSS JOIN workloads AS w ON w.id = p.workload "
          "  CROSS JOIN records AS c ON c.point = p.id CROSS JOIN trials ON trials.id = c.trial "
          "  CROSS JOIN rounds ON rounds.id = trials.round "
          "  CROSS JOIN workers ON workers.id = rounds.worker "
          "WHERE p.id = ? ORDER BY c.cost, c.schedule LIMIT ?");
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> sqlite, OpenForReading(database));
  absl::Status missing = absl::NotFoundError("these records are not in the database");
  if (sqlite == nullptr) return missing;
  std::vector<v1::Record> records;
  WHET_RETURN_IF_ERROR(sqlite->Run(sql, {point, limit}, [&](const Sqlite::Row& row) {
    v1::Record& record = records.emplace_back(BrowsedRecord(row));
    record.set_schedule(row.Text(13));
    record.set_library_version(row.Text(14));
    record.set_machine(row.Text(15));
    record.set_measured_unix_ms(row.Integer(16));
  }));
  if (records.empty()) return missing;
  return records;
}

}  // namespace whet
