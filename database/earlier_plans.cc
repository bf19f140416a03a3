#include "database/earlier_plans.h"

#include <functional>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "database/rows.h"
#include "proto/status.h"

namespace whet {
namespace {

// A plan's key starts with its key version and a colon, unless that version is 1.
int VersionOfPlanKey(const std::string& key) {
  const size_t colon = key.find(':');
  int version = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(key.substr(0, colon), &version)) return 1;
  return version;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> FindEarlierPlans(Sqlite& sqlite, const std::string& key,
                                                      const std::string& target,
                                                      const std::set<int64_t>& workloads) {
  const int version = VersionOfPlanKey(key);
  std::set<int64_t, std::greater<>> candidates;
  for (const int64_t workload : workloads) {
    WHET_RETURN_IF_ERROR(
        sqlite.Run("SELECT trial, key FROM points CROSS JOIN plan_records ON point = id "
                   "CROSS JOIN plans USING (trial) WHERE workload = ? AND points.target = ?",
                   {workload, target}, [&](const Sqlite::Row& row) {
                     if (VersionOfPlanKey(row.Text(1)) < version) candidates.insert(row.Integer(0));
                   }));
  }
  std::vector<int64_t> trials;
  for (const int64_t trial : candidates) {
    bool fits = true;
    WHET_RETURN_IF_ERROR(sqlite.Run(
        "SELECT workload FROM plan_records CROSS JOIN points ON id = point "
        "WHERE trial = ?",
        {trial}, [&](const Sqlite::Row& row) { fits &= workloads.contains(row.Integer(0)); }));
    if (fits) trials.push_back(trial);
  }
  if (trials.empty()) return trials;
  WHET_ASSIGN_OR_RETURN(
      const int64_t superseded,
      sqlite.Integer("SELECT 1 FROM plan_rounds WHERE key = ? AND target = ? LIMIT 1",
                     {key, target}));
  if (superseded != 0) trials.clear();
  return trials;
}

absl::Status SupersedeEarlierPlans(Sqlite& sqlite, const std::string& key,
                                   const std::string& target) {
  bool any = false;
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT key FROM plans WHERE target = ?", {target}, [&](const Sqlite::Row& row) {
        any |= VersionOfPlanKey(row.Text(0)) < VersionOfPlanKey(key);
      }));
  if (!any) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(const int64_t nobody, FindOrAddWorker(sqlite, v1::Worker()));
  return sqlite.Run(
      Cat("INSERT INTO plan_rounds SELECT NULL, NULL, NULL, ?1, ?2, ?3, ?4, 0 WHERE NOT EXISTS "
          "(SELECT 1 FROM plan_rounds AS r WHERE key = ?2 AND target = ?3 AND ",
          kIsPlanTombstone, ")"),
      {nobody, key, target, absl::ToUnixMillis(absl::Now())});
}

}  // namespace whet
