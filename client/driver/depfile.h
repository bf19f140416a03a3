#pragma once

#include <string>

#include "client/driver/driver.h"

namespace whet {

// Writes a rule to `path` which says that `target` depends on the model's files and the database.
// Make reads any names in it as they are meant. So does Ninja, as far as its syntax goes: where it
// has no way to name a file, it finds one missing, and builds again each time.
absl::Status WriteDepfile(const std::string& path, const std::string& target,
                          const PreparedModel& prepared, const Store& store);

}  // namespace whet
