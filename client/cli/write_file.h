// What commands need to write their outputs, WriteWholeFile included.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/artifact/draft_file.h"  // IWYU pragma: export

namespace whet {

// Fails if `output` is, by any name, the model's file or one that holds its external data.
absl::Status CheckSparesModel(const std::string& output, const std::string& model_path,
                              const std::vector<std::string>& data_files);

}  // namespace whet
