#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace whet {

// Fails if `path` is missing or a directory.
absl::Status CheckIsFile(const std::string& path);

// Also reads pipes. Every failure is InvalidArgument, and does not repeat the path.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path, int64_t max_bytes);

// Fails if `contents` is what Git leaves in place of a large file that it has not fetched.
absl::Status CheckNotLfsPointer(std::string_view contents);

}  // namespace whet
