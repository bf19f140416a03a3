#include "database/inherit.h"

#include "database/columns.h"
#include "database/copy_point.h"
#include "database/rows.h"
#include "proto/status.h"

namespace whet {

absl::StatusOr<int64_t> Inheritance::Inherit(const PointKey& key, int64_t point) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Ancestor> ancestors, AncestorsOf(key));
  int64_t rivals = 0;
  for (const Ancestor& ancestor : ancestors) {
    if (ancestor.generator_version != key.generator_version) continue;
    WHET_ASSIGN_OR_RETURN(const bool measured, HasTrials(sqlite_, point));
    if (!measured) {
      WHET_RETURN_IF_ERROR(CopyPoint(sqlite_, ancestor.point, sqlite_, point));
      WHET_RETURN_IF_ERROR(DropInvalid(key, point));
      continue;
    }
    WHET_RETURN_IF_ERROR(sqlite_.ForEach(
        "SELECT schedule FROM records WHERE point = ?", {ancestor.point},
        [&](const Sqlite::Row& row) -> absl::Status {
          const Trial rival{.schedule = row.Text(0)};
          WHET_ASSIGN_OR_RETURN(const bool known, IsKnownAt(sqlite_, point, rival.schedule));
          if (known || !rules_.check(key, {rival}).ok()) return absl::OkStatus();
          ++rivals;
          return sqlite_.Run("INSERT INTO rivals VALUES (?, ?, 0)", {point, rival.schedule});
        }));
  }
  return rivals;
}

absl::Status Inheritance::DeleteFromAncestors(int64_t point, const std::string& schedule) {
  PointKey key;
  WHET_RETURN_IF_ERROR(sqlite_.Run(Cat(kSelectPoints, "WHERE points.id = ?"), {point},
                                   [&](const Sqlite::Row& row) { key = ReadPointKey(row); }));
  WHET_ASSIGN_OR_RETURN(const std::vector<Ancestor> ancestors, AncestorsOf(key));
  for (const Ancestor& ancestor : ancestors) {
    WHET_RETURN_IF_ERROR(Unconfirm(sqlite_, ancestor.point, schedule));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Inheritance::Ancestor>> Inheritance::AncestorsOf(const PointKey& key) {
  WHET_ASSIGN_OR_RETURN(const std::vector<StoredWorkload> workloads,
                        ancestry_.WorkloadsFor(key.key, key.key_version));
  const std::string sizes = SizesText(key.sizes);
  std::vector<Ancestor> ancestors;
  for (const StoredWorkload& workload : workloads) {
    if (!workload.is_ancestor) continue;
    WHET_RETURN_IF_ERROR(sqlite_.Run(
        "SELECT id, generator_version FROM points WHERE (workload, target, sizes) = (?, ?, ?) "
        "AND EXISTS (SELECT 1 FROM confirmed WHERE point = id)",
        {workload.id, key.target, sizes}, [&](const Sqlite::Row& row) {
          ancestors.push_back({row.Integer(0), static_cast<int>(row.Integer(1))});
        }));
  }
  return ancestors;
}

absl::Status Inheritance::DropInvalid(const PointKey& key, int64_t point) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Trial> trials, TrialsToCheck(sqlite_, point));
  if (rules_.check(key, trials).ok()) return absl::OkStatus();
  for (const Trial& trial : trials) {
    if (rules_.check(key, {trial}).ok()) continue;
    WHET_RETURN_IF_ERROR(Unconfirm(sqlite_, point, trial.schedule));
  }
  return absl::OkStatus();
}

}  // namespace whet
