#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace whet {

// Replaces `path` with all of `contents`, or leaves it as it was.
absl::Status WriteWholeFile(const std::string& path, std::string_view contents);

}  // namespace whet
