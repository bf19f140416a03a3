// The points that jobs hold. Jobs that need the same workload, size and target get the same Point,
// or siblings if they rule out different implementations, and so share its trials. A point lives as
// long as some job holds it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "database/database.h"
#include "database/reader.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/jobs/point.h"

namespace whet {

class PointPool {
 public:
  // Both must outlive this.
  PointPool(Database& database, DatabaseReader& reader) : database_(database), reader_(reader) {}

  // Implements PointOpener. A point that is new to the pool starts from its stored trials, and is
  // seeded with the records of similar workloads and of other targets.
  absl::StatusOr<std::vector<std::shared_ptr<Point>>> Open(const ParsedJob& parsed,
                                                           std::span<const int> positions);

  // Calls Search::SetWaitingWorkers at every point.
  void SetWaitingWorkers(int count);

  // Call this when an import or another edit writes to the database. Points without trials may get
  // records, so Refresh will reload them. The others may get rivals, which Open passes on.
  void NoteEdit();
  // Reloads those points, and any whose sibling has stored a confirming round. A point with a
  // confirming round under way is left for a later call.
  absl::Status Refresh();

 private:
  using Name = std::pair<int64_t, Without>;  // The point's id, and the implementations ruled out.

  std::shared_ptr<Point::SiblingState> SiblingStateOf(int64_t id) const;
  std::shared_ptr<CostModel> ModelFor(const Target& target);

  Database& database_;
  DatabaseReader& reader_;
  std::map<Name, std::weak_ptr<Point>> points_;
  std::set<Name> outdated_;
  std::map<std::string, std::shared_ptr<CostModel>> models_;  // By target.
};

}  // namespace whet
