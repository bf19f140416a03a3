#include "client/cli/write_file.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "proto/status.h"

namespace whet {

absl::Status WriteWholeFile(const std::string& path, std::string_view contents) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored)) {
    return BadInput("cannot write ", path, ": it exists and is not a file");
  }
  const std::string partial = std::filesystem::path(path).replace_filename(Cat(".whet-", getpid()));
  std::ofstream file(partial, std::ios::binary);
  if (!file) return BadInput("cannot write ", path, ": ", std::strerror(errno));
  file << contents;
  file.close();
  if (file && std::rename(partial.c_str(), path.c_str()) == 0) return absl::OkStatus();
  const std::string reason = std::strerror(errno);
  std::filesystem::remove(partial, ignored);
  return absl::UnavailableError(Cat("cannot write ", path, ": ", reason));
}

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
