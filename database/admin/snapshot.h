// Copies of a database, as it is at one moment, that need no log and open read-only.
#pragma once

#include <ostream>
#include <string>

#include "absl/status/status.h"
#include "proto/admin.pb.h"
#include "proto/key_stem.h"

namespace whet {

// Writes the database at `source`, or the part that `request` asks for, to `path`, which must be
// empty or absent. A part has neither jobs nor losing trials, and its bytes depend only on what it
// holds. Does not wait for the disk.
absl::Status WriteSnapshot(const std::string& source, const v1::ExportRequest& request,
                           Stemmer stem, const std::string& path);

// The same for when no disk has room: it holds the snapshot in memory, and does not compact it.
// Fails with OutOfRange at 2 GiB or more. The caller checks the stream.
absl::Status StreamSnapshot(const std::string& source, const v1::ExportRequest& request,
                            Stemmer stem, std::ostream& out);

}  // namespace whet
