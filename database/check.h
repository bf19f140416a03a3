// Checks a database's integrity and invariants.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/database.h"
#include "proto/key_stem.h"

namespace whet {

// What only the compiler knows about keys and schedules.
struct RecordRules {
  int key_version = 0;
  int generator_version = 0;
  // Validates a point with its confirmed trials and rivals. A trial has only its schedule, cost,
  // backend, implementation and weight layout. A rival has only its schedule, and a cost of 0. This
  // is called only for points that the rules cover.
  std::function<absl::Status(const PointKey&, const std::vector<Trial>&)> check;
  Stemmer stem = nullptr;

  bool Covers(const PointKey& point) const {
    return point.key_version >= 1 && point.key_version <= key_version &&
           point.generator_version <= generator_version;
  }
};

// The point's confirmed trials and waiting rivals, as RecordRules::check takes them.
absl::StatusOr<std::vector<Trial>> TrialsToCheck(Sqlite& sqlite, int64_t point);

// Runs SQLite's checks of the file, then Whet's of what it holds. Each fault says where it is; only
// the first few of a kind are listed. The file is not trusted. Call this inside a transaction.
absl::StatusOr<std::vector<std::string>> FindFaults(Sqlite& sqlite, const RecordRules& rules);

// The same for the file at `path`. Fails only if that is no Whet database, or cannot be read.
absl::StatusOr<std::vector<std::string>> CheckDatabase(const std::string& path,
                                                       const RecordRules& rules);

}  // namespace whet
