#include "database/lookup.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "database/ancestry.h"
#include "database/columns.h"
#include "database/earlier_plans.h"
#include "database/mixes.h"
#include "database/rows.h"
#include "database/sqlite/errors.h"
#include "proto/mix.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kNearPoints = 16;
// A message cannot be much larger than this, so a larger answer is not even built.
constexpr size_t kLargestAnswerBytes = 200 << 20;

// The records of the CPU's backends are stored under the target without its GPU.
std::vector<std::string> RecordTargetsOf(const std::string& target) {
  const size_t gpu = target.find(",gpu=");
  if (gpu == std::string::npos) return {target};
  return {target.substr(0, gpu), target};
}

class RecordFinder {
 public:
  RecordFinder(Sqlite& sqlite, const v1::LookupRequest& request, Stemmer stem)
      : sqlite_(sqlite),
        request_(request),
        targets_(RecordTargetsOf(request.target())),
        ancestry_(sqlite, stem) {}

  absl::StatusOr<v1::LookupResponse> Find() {
    WHET_ASSIGN_OR_RETURN(const std::vector<int> versions,
                          ancestry_.VersionsUpTo(request_.key_version()));
    std::set<std::string_view> answered;
    for (const v1::LookupRequest::Query& query : request_.queries()) {
      WHET_ASSIGN_OR_RETURN(const std::vector<StoredWorkload> workloads,
                            ancestry_.WorkloadsFor(query.key(), request_.key_version()));
      if (answered.insert(query.key()).second) WHET_RETURN_IF_ERROR(AddKey(query.key(), workloads));
      if (query.family().empty()) continue;
      const int64_t own = workloads.empty() || workloads[0].is_ancestor ? 0 : workloads[0].id;
      for (const int version : versions) {
        WHET_RETURN_IF_ERROR(AddFamily(query.family(), version, own));
      }
    }
    if (!request_.plan_key().empty()) WHET_RETURN_IF_ERROR(AddPlans());
    if (!request_.model_key().empty()) WHET_RETURN_IF_ERROR(AddMixes());
    return std::move(response_);
  }

 private:
  using Row = Sqlite::Row;
  using KeysByWorkload = std::multimap<int64_t, std::string_view>;

  struct Confirmed {
    int64_t point;
    std::string schedule;
    bool is_record;
    // Set for a stale record that is listed beside a later point's: the factor for its times.
    std::optional<double> rescale;
  };

  // Cheapest first. This is the view `records`, in one pass.
  absl::Status AppendConfirmed(int64_t point, std::vector<Confirmed>& all) {
    using Kind = std::tuple<std::string, std::string, std::string>;
    std::vector<std::tuple<double, std::string, Kind>> rows;
    WHET_RETURN_IF_ERROR(sqlite_.Run(
        "SELECT cost, schedule, backend, implementation, weight_layout FROM confirmed "
        "WHERE point = ?",
        {point}, [&](const Row& row) {
          rows.emplace_back(row.Real(0), row.Text(1), Kind(row.Text(2), row.Text(3), row.Text(4)));
        }));
    std::ranges::sort(rows);
    std::set<Kind> kinds;
    for (auto& [cost, schedule, kind] : rows) {
      all.push_back({point, std::move(schedule), kinds.insert(std::move(kind)).second});
    }
    return absl::OkStatus();
  }

  // Appends the records of earlier code generators that are untimed rivals of `point`. One that was
  // stored after the point's own records was imported, and counts for nothing until it is timed.
  absl::Status AppendStale(int64_t point, const std::vector<StoredWorkload>& workloads,
                           std::vector<Confirmed>& all) {
    WHET_ASSIGN_OR_RETURN(const std::vector<std::string> rivals, UntimedRivals(sqlite_, point));
    for (const std::string& schedule : rivals) {
      for (const StoredWorkload& workload : workloads) {
        WHET_ASSIGN_OR_RETURN(
            const int64_t earlier,
            sqlite_.Integer(
                "SELECT e.id FROM points AS p CROSS JOIN points AS e "
                "  CROSS JOIN confirmed AS c ON (c.point, c.schedule) = (e.id, ?3) "
                "WHERE p.id = ?1 AND (e.workload, e.target, e.sizes) = (?2, p.target, p.sizes) "
                "  AND e.generator_version < p.generator_version "
                "  AND c.trial < (SELECT min(+trial) FROM confirmed WHERE point = ?1) "
                "ORDER BY e.generator_version DESC LIMIT 1",
                {point, workload.id, schedule}));
        if (earlier == 0) continue;
        WHET_ASSIGN_OR_RETURN(const double rescale, TimeRatio(point, earlier));
        all.push_back({earlier, schedule, /*is_record=*/true, rescale});
        break;
      }
    }
    return absl::OkStatus();
  }

  // The time of one schedule at `point` over its time at `earlier`, which another machine may have
  // measured. That is the cheapest schedule that both have confirmed, or else their defaults.
  absl::StatusOr<double> TimeRatio(int64_t point, int64_t earlier) {
    double ratio = 1;
    WHET_RETURN_IF_ERROR(sqlite_.Run(
        "SELECT p.unit_us / e.unit_us * ifnull("
        "  (SELECT a.cost / b.cost FROM confirmed AS a CROSS JOIN confirmed AS b USING (schedule) "
        "   WHERE a.point = ?1 AND b.point = ?2 ORDER BY a.cost, schedule LIMIT 1), "
        "  p.default_cost / e.default_cost) "
        "FROM points AS p, points AS e WHERE p.id = ?1 AND e.id = ?2",
        {point, earlier}, [&](const Row& row) { ratio = row.Real(0) > 0 ? row.Real(0) : 1; }));
    return ratio;
  }

  // CROSS JOIN fixes the order of the loops.
  absl::Status Read(int64_t point, const std::string& schedule, v1::Record& record) {
    static const std::string sql =
        "SELECT c.trial, key, family, sizes, target, backend, implementation, weight_layout, "
        "  c.cost * p.unit_us, default_cost * p.unit_us, generator_version, machine, unix_ms, "
        "  library_version "
        "FROM confirmed AS c CROSS JOIN points AS p ON p.id = c.point "
        "  CROSS JOIN workloads ON workloads.id = workload "
        "  CROSS JOIN trials ON trials.id = c.trial CROSS JOIN rounds ON rounds.id = round "
        "  CROSS JOIN workers ON workers.id = worker "
        "WHERE c.point = ? AND c.schedule = ?";
    WHET_RETURN_IF_ERROR(sqlite_.Run(sql, {point, schedule}, [&](const Row& row) {
      record.set_trial(row.Integer(0));
      record.set_key(row.Text(1));
      record.set_family(row.Text(2));
      SetSizes(row.Text(3), record);
      record.set_target(row.Text(4));
      record.set_backend(row.Text(5));
      record.set_implementation(row.Text(6));
      record.set_weight_layout(row.Text(7));
      record.set_schedule(schedule);
      record.set_cost_us(row.Real(8));
      record.set_default_cost_us(row.Real(9));
      record.set_generator_version(static_cast<int>(row.Integer(10)));
      record.set_machine(row.Text(11));
      record.set_measured_unix_ms(row.Integer(12));
      record.set_library_version(row.Text(13));
    }));
    if (record.schedule() != schedule) {
      return Damaged(sqlite_.path(), "a record lacks its trial. See `whet db check`");
    }
    bytes_ += record.ByteSizeLong();
    if (bytes_ <= kLargestAnswerBytes) return absl::OkStatus();
    return absl::ResourceExhaustedError("the answer is too large: look up fewer workloads at once");
  }

  // The record is listed under `key`, or under its own if that is empty.
  absl::Status Add(const Confirmed& row, std::string_view key) {
    if (!added_.emplace(row.point, row.schedule, key).second) return absl::OkStatus();
    v1::Record& record = *response_.add_records();
    WHET_RETURN_IF_ERROR(Read(row.point, row.schedule, record));
    if (!key.empty()) record.set_key(std::string(key));
    record.set_cost_us(record.cost_us() * row.rescale.value_or(1));
    record.set_default_cost_us(record.default_cost_us() * row.rescale.value_or(1));
    return absl::OkStatus();
  }

  absl::Status AddRecordsAt(const absl::StatusOr<std::vector<int64_t>>& points,
                            std::string_view key = "") {
    WHET_RETURN_IF_ERROR(points.status());
    std::vector<Confirmed> rows;
    for (const int64_t point : *points) {
      if (!points_.insert(point).second && key.empty()) continue;
      WHET_RETURN_IF_ERROR(AppendConfirmed(point, rows));
    }
    for (const Confirmed& row : rows) {
      if (row.is_record) WHET_RETURN_IF_ERROR(Add(row, key));
    }
    return absl::OkStatus();
  }

  absl::Status AddKey(const std::string& key, const std::vector<StoredWorkload>& workloads) {
    std::map<std::string, std::set<std::string>> answered_sizes;  // By target.
    for (const StoredWorkload& workload : workloads) {
      const std::string_view listed_key = workload.is_ancestor ? std::string_view(key) : "";
      if (workload.key_version < request_.key_version()) earlier_keys_.emplace(workload.id, key);
      for (const std::string& target : targets_) {
        WHET_RETURN_IF_ERROR(AddExact(workload, key, target, workloads, answered_sizes[target]));
        WHET_RETURN_IF_ERROR(AddRefuted(workload.id, key, target));
      }
      WHET_RETURN_IF_ERROR(AddOtherTargets(workload.id, listed_key));
    }
    return absl::OkStatus();
  }

  // Adds every confirmed trial of a schedule that is a record at some size. Costs at two points
  // cannot be compared, so only one point is used for each size.
  absl::Status AddExact(const StoredWorkload& workload, std::string_view key,
                        const std::string& target, const std::vector<StoredWorkload>& workloads,
                        std::set<std::string>& answered_sizes) {
    std::vector<Confirmed> rows;
    WHET_RETURN_IF_ERROR(sqlite_.ForEach(
        "SELECT point, sizes FROM lookup_index WHERE workload = ? AND target = ? ORDER BY sizes",
        {workload.id, target}, [&](const Row& row) {
          points_.insert(row.Integer(0));
          if (!answered_sizes.insert(row.Text(1)).second) return absl::OkStatus();
          WHET_RETURN_IF_ERROR(AppendConfirmed(row.Integer(0), rows));
          return AppendStale(row.Integer(0), workloads, rows);
        }));
    std::set<std::string_view> winners;
    for (const Confirmed& row : rows) {
      if (row.is_record) winners.insert(row.schedule);
    }
    for (const Confirmed& row : rows) {
      if (!winners.contains(row.schedule)) continue;
      WHET_RETURN_IF_ERROR(Add(row, workload.is_ancestor || row.rescale ? key : ""));
    }
    return absl::OkStatus();
  }

  absl::Status AddRefuted(int64_t workload, const std::string& key, const std::string& target) {
    return sqlite_.Run(
        "SELECT trial, sizes, schedule, generator_version "
        "FROM points CROSS JOIN refuted ON point = id "
        "WHERE workload = ? AND target = ? ORDER BY sizes, generator_version, schedule",
        {workload, target}, [&](const Row& row) {
          v1::Record& record = *response_.add_refuted();
          record.set_trial(row.Integer(0));
          record.set_key(key);
          SetSizes(row.Text(1), record);
          record.set_target(target);
          record.set_schedule(row.Text(2));
          record.set_generator_version(static_cast<int>(row.Integer(3)));
        });
  }

  absl::Status AddOtherTargets(int64_t workload, std::string_view key) {
    const Sqlite::Values values = {workload, targets_[0], kNearPoints};
    WHET_RETURN_IF_ERROR(AddRecordsAt(
        sqlite_.Integers("SELECT point FROM lookup_index WHERE workload = ? AND target < ? "
                         "ORDER BY target DESC, sizes DESC LIMIT ?",
                         values),
        key));
    return AddRecordsAt(
        sqlite_.Integers("SELECT point FROM lookup_index WHERE workload = ? AND target > ? "
                         "ORDER BY target, sizes LIMIT ?",
                         values),
        key);
  }

  absl::Status AddFamily(const std::string& family, int key_version, int64_t own_workload) {
    const absl::StatusOr<std::vector<int64_t>> points = sqlite_.Integers(
        "SELECT point FROM lookup_index WHERE (key_version, family, target) = (?, ?, ?) "
        "  AND workload != ? ORDER BY workload, sizes LIMIT ?",
        {key_version, family, targets_[0], own_workload, kNearPoints});
    if (!points.ok() || !points->empty()) return AddRecordsAt(points);
    const auto neighbour = [](const char* pick, const char* side) {
      return Cat(
          "SELECT point FROM lookup_index WHERE key_version = ?1 AND family = ?2 AND target = "
          "  (SELECT ",
          pick,
          "(target) FROM lookup_index "
          "   WHERE key_version = ?1 AND family = ?2 AND target ",
          side,
          " ?3) "
          "ORDER BY workload, sizes LIMIT ?4");
    };
    static const std::string below = neighbour("max", "<");
    static const std::string above = neighbour("min", ">");
    const Sqlite::Values values = {key_version, family, targets_[0], kNearPoints / 2};
    WHET_RETURN_IF_ERROR(AddRecordsAt(sqlite_.Integers(below, values)));
    return AddRecordsAt(sqlite_.Integers(above, values));
  }

  absl::Status AddPlans() {
    WHET_ASSIGN_OR_RETURN(const int64_t stored,
                          StoredPlanTrial(sqlite_, request_.plan_key(), request_.target()));
    if (stored != 0) return ReadPlan(stored, *response_.mutable_plan(), {});
    std::set<int64_t> workloads;
    for (const auto& [workload, key] : earlier_keys_) workloads.insert(workload);
    WHET_ASSIGN_OR_RETURN(
        const std::vector<int64_t> trials,
        FindEarlierPlans(sqlite_, request_.plan_key(), request_.target(), workloads));
    for (const int64_t trial : trials) {
      WHET_RETURN_IF_ERROR(ReadPlan(trial, *response_.add_earlier_plans(), earlier_keys_));
    }
    return absl::OkStatus();
  }

  absl::Status AddMixes() {
    WHET_ASSIGN_OR_RETURN(std::vector<v1::Mix> mixes,
                          TunedMixes(sqlite_, {request_.model_key(), request_.target()}));
    for (v1::Mix& mix : mixes) {
      WHET_ASSIGN_OR_RETURN(
          const int64_t stored,
          StoredPlanTrial(sqlite_, MixPlanKey(request_.plan_key(), mix), request_.target()));
      if (stored != 0) WHET_RETURN_IF_ERROR(ReadPlan(stored, *mix.mutable_plan(), {}));
      *response_.add_mixes() = std::move(mix);
    }
    return absl::OkStatus();
  }

  // The record of a workload in `keys` is listed under each of the keys that it applies to.
  absl::Status ReadPlan(int64_t trial, v1::Plan& plan, const KeysByWorkload& keys) {
    WHET_RETURN_IF_ERROR(sqlite_.ForEach(
        "SELECT plan, key FROM plans JOIN plan_trials ON id = trial WHERE trial = ?", {trial},
        [&](const Row& row) {
          if (!plan.ParseFromString(row.Text(0))) {
            return Damaged(sqlite_.path(), "a plan cannot be read");
          }
          plan.set_key(row.Text(1));
          return absl::OkStatus();
        }));
    plan.set_target(request_.target());
    plan.clear_records();
    return sqlite_.ForEach(
        "SELECT point, schedule, workload FROM plan_records LEFT JOIN points ON id = point "
        "WHERE trial = ? ORDER BY position",
        {trial}, [&](const Row& row) {
          auto [entry, end] = keys.equal_range(row.Integer(2));
          if (entry == end) return Read(row.Integer(0), row.Text(1), *plan.add_records());
          for (; entry != end; ++entry) {
            v1::Record& record = *plan.add_records();
            WHET_RETURN_IF_ERROR(Read(row.Integer(0), row.Text(1), record));
            record.set_key(std::string(entry->second));
          }
          return absl::OkStatus();
        });
  }

  Sqlite& sqlite_;
  const v1::LookupRequest& request_;
  const std::vector<std::string> targets_;  // The CPU's first.
  Ancestry ancestry_;
  v1::LookupResponse response_;
  size_t bytes_ = 0;
  // The workloads of earlier key versions that matched, with the keys that they matched.
  KeysByWorkload earlier_keys_;
  // What is in the response already.
  std::set<int64_t> points_;
  std::set<std::tuple<int64_t, std::string, std::string_view>> added_;
};

}  // namespace

absl::StatusOr<v1::LookupResponse> FindRecords(Sqlite& sqlite, const v1::LookupRequest& request,
                                               Stemmer stem) {
  absl::StatusOr<v1::LookupResponse> response;
  WHET_RETURN_IF_ERROR(sqlite.Transaction([&] {
    response = RecordFinder(sqlite, request, stem).Find();
    return response.status();
  }));
  return response;
}

}  // namespace whet
