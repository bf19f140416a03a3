// Passes trials and records from ancestors (see ancestry.h) to the points of later keys.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/ancestry.h"
#include "database/check.h"

namespace whet {

// Use one for a single transaction only.
class Inheritance {
 public:
  Inheritance(Sqlite& sqlite, const RecordRules& rules)
      : sqlite_(sqlite), rules_(rules), ancestry_(sqlite, rules.stem) {}

  // A point's own records hide those of its ancestors, so its search must start from theirs. A
  // point with no trials gets a copy of its first ancestor's. The records of any other ancestor
  // become its rivals, as after an import. Schedules that are not valid for the new key are left
  // out. Returns the number of new rivals, and changes nothing when it is repeated.
  absl::StatusOr<int64_t> Inherit(const PointKey& key, int64_t point);

  // Deletes a schedule that was found wrong at the point from its ancestors' records and plans too.
  absl::Status DeleteFromAncestors(int64_t point, const std::string& schedule);

 private:
  // A point of the same target and sizes.
  struct Ancestor {
    int64_t point;
    int generator_version;
  };
  absl::StatusOr<std::vector<Ancestor>> AncestorsOf(const PointKey& key);
  absl::Status DropInvalid(const PointKey& key, int64_t point);

  Sqlite& sqlite_;
  const RecordRules& rules_;
  Ancestry ancestry_;
};

}  // namespace whet
