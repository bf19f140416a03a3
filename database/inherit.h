// Passes trials and records to a point from its *predecessors*: the points of the same target and
// sizes that belong to an ancestor (see ancestry.h), or to an earlier code generator.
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

  // A point's own records hide those of its predecessors, so its search must start from theirs. A
  // point with no trials gets a copy of the first that has the same code generator. The records of
  // any other become its rivals, as after an import. Schedules that are not valid for the point are
  // left out. Returns the number of new rivals, and changes nothing when it is repeated.
  absl::StatusOr<int64_t> Inherit(const PointKey& key, int64_t point);

  // Deletes a schedule that was found wrong at the point from its predecessors' records and plans.
  absl::Status DeleteFromPredecessors(int64_t point, const std::string& schedule);

 private:
  struct Predecessor {
    int64_t point;
    int generator_version;
  };
  absl::StatusOr<std::vector<Predecessor>> PredecessorsOf(const PointKey& key);
  bool IsValid(const PointKey& key, const std::vector<Trial>& trials) const;
  absl::Status DropInvalid(const PointKey& key, int64_t point);

  Sqlite& sqlite_;
  const RecordRules& rules_;
  Ancestry ancestry_;
};

}  // namespace whet
