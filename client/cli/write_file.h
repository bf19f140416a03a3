#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace whet {

// Replaces `path` with all of `contents`, or leaves it as it was.
absl::Status WriteWholeFile(const std::string& path, std::string_view contents);

// Fails if `output` is, by any name, the model's file or one that holds its external data.
absl::Status CheckSparesModel(const std::string& output, const std::string& model_path,
                              const std::vector<std::string>& data_files);

}  // namespace whet
