// For a writer that waits until it can write again.
#pragma once

#include "absl/status/status.h"
#include "database/database.h"

namespace whet {

// Whether a write that failed so may succeed later: the disk is full, faulty or read-only, or
// another program has locked the file.
bool MayPass(const absl::Status& failure);

// Writes about as much as a few rounds take, and changes nothing.
absl::Status TryWriting(Database& database);

}  // namespace whet
