// Answers a lookup, in a time that depends on the answer and not on the size of the database. Only
// a key that may have ancestors reads more: the keys of its family in earlier versions.
#pragma once

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"
#include "proto/key_stem.h"
#include "proto/whet.pb.h"

namespace whet {

// At a size where a query's key has no record of its own, the records of its first ancestor that
// has any are returned, under the query's key.
//
// Likewise the latest code generator's records hide those of earlier ones, but only once they have
// been timed again. Until then an earlier record is returned too, on the scale of the later ones.
//
// The near matches of a query are the records at
//  - up to 16 points of its key on either side of the target, in the order of the targets' text,
//    where the same CPU with other thread counts is nearest;
//  - in each key version, the first 16 points of its family on the target, or if there are none,
//    the first 8 on the nearest target on either side that has any.
// Each is a prefix of a fixed order, so any subset of a database that contains an answer gives the
// same answer. Snapshots rely on this.
absl::StatusOr<v1::LookupResponse> FindRecords(Sqlite& sqlite, const v1::LookupRequest& request,
                                               Stemmer stem);

}  // namespace whet
