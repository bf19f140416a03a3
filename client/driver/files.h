// Reading the files that a user names, and keeping outputs from replacing them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Fails if `path` is missing or a directory.
absl::Status CheckIsFile(const std::string& path);

// Also reads pipes. Every failure is InvalidArgument, and does not repeat the path.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path, int64_t max_bytes);

// Fails if `contents` is what Git leaves in place of a large file that it has not fetched.
absl::Status CheckNotLfsPointer(std::string_view contents);

// Whether both exist and are one file, under whatever names.
bool IsSameFile(const std::string& a, const std::string& b);

// Fails if `output` is, by any name, the model's file or one that holds its external data.
absl::Status CheckNotModelFile(const std::string& output, const std::string& model_path,
                               const std::vector<std::string>& data_files);

}  // namespace whet
