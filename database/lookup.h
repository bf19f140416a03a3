// Answers a lookup, in a time that depends on the answer and not on the size of the database.
#pragma once

#include "absl/status/statusor.h"
#include "database/sqlite.h"
#include "proto/whet.pb.h"

namespace whet {

// The near matches of a query are the records at
//  - up to 16 points of its key on either side of the target, in the order of the targets' text,
//    where the same CPU with other thread counts is nearest;
//  - the first 16 points of its family on the target, or if there are none, the first 8 on the
//    nearest target on either side that has any.
// Each is the start of a fixed order, so any part of a database that holds an answer gives that
// answer too. Snapshots rely on this.
absl::StatusOr<v1::LookupResponse> FindRecords(Sqlite& sqlite, const v1::LookupRequest& request);

}  // namespace whet
