#pragma once

#include <functional>
#include <ostream>
#include <string>

#include "absl/status/status.h"

namespace whet {

// Writes one line for each record, stored plan, untimed rival and failed library call of the
// database at `path`, and for each workload that they name. The lines are sorted and hold no ids,
// so two databases with the same records give the same text. docs/records.md lists the fields.
// Nothing is written until all is read. It sorts in a temporary file, or on a full disk in memory.
//
// In that case the whole dump is passed to `in_memory` to run, if that is set, so that a daemon can
// limit how many it holds.
using DumpRunner = std::function<absl::Status(const std::function<absl::Status()>& dump)>;
absl::Status DumpDatabase(const std::string& path, std::ostream& out,
                          const DumpRunner& in_memory = nullptr);

}  // namespace whet
