// Merges one database into another.
//
// Costs from two databases cannot be compared. So a point is copied whole, with its scale and its
// trials, only where nothing has been measured yet. Elsewhere its records become *rivals*, which
// are not used until a round has timed them beside the database's own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/admin/editor.h"
#include "database/check.h"
#include "proto/admin.pb.h"

namespace whet {

inline constexpr int64_t kLargestImportBytes = int64_t{4} << 30;
// The error for a larger file.
absl::Status ImportTooLarge();

// The file at `path` is not trusted: `editor` is not called unless all of it is valid. Merging it
// again changes nothing, except to finish a merge that was interrupted.
absl::StatusOr<v1::ImportResponse> ImportDatabase(const std::string& path, const RecordRules& rules,
                                                  const Editor& editor);

struct RivalPoint {
  PointKey point;
  std::vector<std::string> rivals;
};

// The points with rivals that wait to be timed, and that this version of the compiler can time.
absl::StatusOr<std::vector<RivalPoint>> FindRivalPoints(Database& database,
                                                        const RecordRules& rules);

}  // namespace whet
