#include "database/admin/dump.h"

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "database/columns.h"
#include "database/reader.h"
#include "database/sqlite/errors.h"
#include "proto/status.h"

namespace whet {
namespace {

// A short name for a long key: its FNV-1a hash.
std::string Tag(const std::string& key) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : key) hash = (hash ^ byte) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

std::string Microseconds(double us) { return absl::StrFormat("%.6g us", us); }

std::string Moment(int64_t unix_ms) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMillis(unix_ms), absl::UTCTimeZone());
}

class Dumper {
 public:
  // SQLite sorts the lines, in `sorted`, since they may not fit in memory.
  Dumper(Sqlite& source, Sqlite& sorted) : source_(source), sorted_(sorted) {}

  absl::Status Dump() {
    WHET_RETURN_IF_ERROR(sorted_.Script("CREATE TABLE lines (line PRIMARY KEY) WITHOUT ROWID"));
    WHET_RETURN_IF_ERROR(AddRecords());
    WHET_RETURN_IF_ERROR(
        source_.ForEach(AtPoints("rivals", "WHERE NOT timed"), {},
                        [&](const Row& row) { return AddAtPoint({"rival"}, row, {}); }));
    WHET_RETURN_IF_ERROR(source_.ForEach(
        AtPoints("refuted", "JOIN trials ON trials.id = t.trial", ", outcome"), {},
        [&](const Row& row) { return AddAtPoint({"refuted"}, row, {row.Text(8)}); }));
    WHET_RETURN_IF_ERROR(AddMixes());
    return AddPlans();
  }

 private:
  using Row = Sqlite::Row;
  using Fields = std::vector<std::string>;

  // Selects what AddAtPoint reads, and from column 8 on, `more`.
  static std::string AtPoints(const char* table, const char* rest, const char* more = "") {
    return Cat(
        "SELECT key, key_version, label, family, target, sizes, generator_version, t.schedule",
        more, " FROM ", table,
        " AS t JOIN points AS p ON p.id = t.point JOIN workloads AS w ON w.id = workload ", rest);
  }

  absl::Status Add(Fields fields) {
    for (std::string& field : fields) field = field.empty() ? "-" : absl::Utf8SafeCEscape(field);
    return sorted_.Run("INSERT OR IGNORE INTO lines VALUES (?)", {absl::StrJoin(fields, "\t")});
  }

  absl::Status AddAtPoint(Fields fields, const Row& row, const Fields& details) {
    const std::string tag = Tag(row.Text(0));
    WHET_RETURN_IF_ERROR(Add({"workload", tag, row.Text(2), row.Text(3),
                              Cat("key version ", row.Integer(1)), row.Text(0)}));
    fields.insert(fields.end(),
                  {tag, row.Text(2), row.Text(4), row.Text(5), Cat("generator ", row.Integer(6))});
    fields.insert(fields.end(), details.begin(), details.end());
    fields.push_back(row.Text(7));
    return Add(std::move(fields));
  }

  absl::Status AddRecords() {
    return source_.ForEach(
        AtPoints("records",
                 "JOIN trials ON trials.id = t.trial JOIN rounds ON rounds.id = round "
                 "JOIN workers ON workers.id = worker",
                 ", backend, implementation, weight_layout, t.cost * p.unit_us, "
                 "default_cost * p.unit_us, library_version, machine, unix_ms"),
        {}, [&](const Row& row) {
          return AddAtPoint({"record"}, row,
                            {row.Text(8), row.Text(9), row.Text(10), Microseconds(row.Real(11)),
                             Cat("default ", Microseconds(row.Real(12))), row.Text(13),
                             row.Text(14), Moment(row.Integer(15))});
        });
  }

  absl::Status AddMixes() {
    return source_.ForEach(
        "SELECT model, target, state, mix FROM mixes", {}, [&](const Row& row) -> absl::Status {
          v1::Mix mix;
          if (!mix.ParseFromString(row.Text(3))) {
            return Damaged(source_.path(), "a model's sizes cannot be read");
          }
          for (const v1::Mix::Point& point : mix.points()) {
            WHET_RETURN_IF_ERROR(
                Add({"sizes", Tag(row.Text(0)), row.Text(1), mix.tag(), row.Text(2),
                     SizesText({point.dimensions().begin(), point.dimensions().end()}),
                     absl::StrFormat("%.0f%%", 100 * point.share())}));
          }
          return absl::OkStatus();
        });
  }

  absl::Status AddPlans() {
    return source_.ForEach(
        "SELECT key, target, trial, plan FROM plans JOIN plan_trials ON id = trial", {},
        [&](const Row& row) {
          v1::Plan plan;
          if (!plan.ParseFromString(row.Text(3))) {
            return Damaged(source_.path(), "a plan cannot be read");
          }
          const std::string tag = Tag(row.Text(0));
          WHET_RETURN_IF_ERROR(
              Add({"plan", tag, row.Text(1), plan.name(), Microseconds(plan.measured_us()),
                   absl::StrJoin(plan.options(), ",")}));
          return source_.ForEach(
              AtPoints("plan_records", "WHERE trial = ?"), {row.Integer(2)},
              [&](const Row& named) { return AddAtPoint({"plan-uses", tag}, named, {}); });
        });
  }

  Sqlite& source_;
  Sqlite& sorted_;
};

absl::Status DumpThrough(absl::StatusOr<std::unique_ptr<Sqlite>> sorter, Sqlite& source,
                         std::ostream& out, bool& is_sorted) {
  WHET_RETURN_IF_ERROR(sorter.status());
  Sqlite& sorted = **sorter;
  WHET_RETURN_IF_ERROR(source.Transaction(
      [&] { return sorted.Transaction([&] { return Dumper(source, sorted).Dump(); }); }));
  is_sorted = true;
  return sorted.Run("SELECT line FROM lines ORDER BY line", {},
                    [&](const Sqlite::Row& row) { out << row.Text(0) << '\n'; });
}

}  // namespace

absl::Status DumpDatabase(const std::string& path, std::ostream& out, const DumpRunner& in_memory) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> source, OpenExisting(path));
  bool is_sorted = false;
  absl::Status status = DumpThrough(Sqlite::OpenPrivate("the dump"), *source, out, is_sorted);
  if (is_sorted || !absl::IsResourceExhausted(status)) return status;
  const auto dump = [&] {
    return DumpThrough(Sqlite::OpenInMemory("the dump"), *source, out, is_sorted);
  };
  return in_memory != nullptr ? in_memory(dump) : dump();
}

}  // namespace whet
