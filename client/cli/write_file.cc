#include "client/cli/write_file.h"

#include <filesystem>

#include "proto/status.h"

namespace whet {

absl::Status CheckSparesModel(const std::string& output, const std::string& model_path,
                              const std::vector<std::string>& data_files) {
  std::error_code ignored;
  if (std::filesystem::equivalent(output, model_path, ignored)) {
    return BadInput("that would overwrite the model ", model_path);
  }
  for (const std::string& file : data_files) {
    if (std::filesystem::equivalent(output, file, ignored)) {
      return BadInput("that would overwrite ", file, ", which holds weights of ", model_path);
    }
  }
  return absl::OkStatus();
}

}  // namespace whet
