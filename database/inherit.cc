#include "database/inherit.h"

#include <algorithm>

#include "database/columns.h"
#include "database/copy_point.h"
#include "database/rows.h"
#include "proto/status.h"

namespace whet {

absl::StatusOr<int64_t> Inheritance::Inherit(const PointKey& key, int64_t point) {
  WHET_ASSIGN_OR_RETURN(std::vector<Predecessor> predecessors, PredecessorsOf(key));
  // A copy comes before any rivals, so that what it confirms does not become a rival too.
  std::ranges::stable_sort(predecessors, std::greater(), &Predecessor::generator_version);
  int64_t rivals = 0;
  for (const Predecessor& predecessor : predecessors) {
    if (predecessor.generator_version > key.generator_version) continue;
    WHET_ASSIGN_OR_RETURN(const bool measured, HasTrials(sqlite_, point));
    if (!measured && predecessor.generator_version == key.generator_version) {
      WHET_RETURN_IF_ERROR(CopyPoint(sqlite_, predecessor.point, sqlite_, point));
      WHET_RETURN_IF_ERROR(DropInvalid(key, point));
      continue;
    }
    WHET_RETURN_IF_ERROR(sqlite_.ForEach(
        "SELECT schedule FROM records WHERE point = ?", {predecessor.point},
        [&](const Sqlite::Row& row) -> absl::Status {
          const Trial rival{.schedule = row.Text(0)};
          WHET_ASSIGN_OR_RETURN(const bool known, IsKnownAt(sqlite_, point, rival.schedule));
          if (known || !IsValid(key, {rival})) return absl::OkStatus();
          ++rivals;
          return sqlite_.Run("INSERT INTO rivals VALUES (?, ?, 0)", {point, rival.schedule});
        }));
  }
  return rivals;
}

absl::Status Inheritance::DeleteFromPredecessors(int64_t point, const std::string& schedule) {
  PointKey key;
  WHET_RETURN_IF_ERROR(sqlite_.Run(Cat(kSelectPoints, "WHERE points.id = ?"), {point},
                                   [&](const Sqlite::Row& row) { key = ReadPointKey(row); }));
  WHET_ASSIGN_OR_RETURN(const std::vector<Predecessor> predecessors, PredecessorsOf(key));
  for (const Predecessor& predecessor : predecessors) {
    WHET_RETURN_IF_ERROR(Unconfirm(sqlite_, predecessor.point, schedule));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Inheritance::Predecessor>> Inheritance::PredecessorsOf(
    const PointKey& key) {
  WHET_ASSIGN_OR_RETURN(const std::vector<StoredWorkload> workloads,
                        ancestry_.WorkloadsFor(key.key, key.key_version));
  const std::string sizes = SizesText(key.sizes);
  std::vector<Predecessor> predecessors;
  for (const StoredWorkload& workload : workloads) {
    WHET_RETURN_IF_ERROR(sqlite_.Run(
        "SELECT id, generator_version FROM points WHERE (workload, target, sizes) = (?, ?, ?) "
        "AND EXISTS (SELECT 1 FROM confirmed WHERE point = id)",
        {workload.id, key.target, sizes}, [&](const Sqlite::Row& row) {
          if (!workload.is_ancestor && row.Integer(1) >= key.generator_version) return;
          predecessors.push_back({row.Integer(0), static_cast<int>(row.Integer(1))});
        }));
  }
  return predecessors;
}

bool Inheritance::IsValid(const PointKey& key, const std::vector<Trial>& trials) const {
  return rules_.check == nullptr || rules_.check(key, trials).ok();
}

absl::Status Inheritance::DropInvalid(const PointKey& key, int64_t point) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Trial> trials, TrialsToCheck(sqlite_, point));
  if (IsValid(key, trials)) return absl::OkStatus();
  for (const Trial& trial : trials) {
    if (IsValid(key, {trial})) continue;
    WHET_RETURN_IF_ERROR(Unconfirm(sqlite_, point, trial.schedule));
  }
  return absl::OkStatus();
}

}  // namespace whet
