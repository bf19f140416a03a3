#include "client/driver/files.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "proto/status.h"

namespace whet {

absl::Status CheckIsFile(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return BadInput("is a directory, not a file");
  if (error == std::errc::no_such_file_or_directory) return BadInput("no such file");
  return error ? BadInput(error.message()) : absl::OkStatus();
}

absl::StatusOr<std::string> ReadWholeFile(const std::string& path, int64_t max_bytes) {
  WHET_RETURN_IF_ERROR(CheckIsFile(path));
  std::ifstream file(path, std::ios::binary);
  if (!file) return BadInput("cannot open: ", std::strerror(errno));
  std::string contents;
  char buffer[1 << 16];
  while (file.read(buffer, sizeof(buffer)) || file.gcount() > 0) {
    contents.append(buffer, file.gcount());
    if (std::ssize(contents) > max_bytes) {
      return BadInput("the file is larger than ", max_bytes >> 20, " MiB");
    }
  }
  if (file.bad()) return BadInput("cannot read: ", std::strerror(errno));
  return contents;
}

absl::Status CheckNotLfsPointer(std::string_view contents) {
  if (!contents.starts_with("version https://git-lfs")) return absl::OkStatus();
  return BadInput("this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

absl::Status CheckNotModelFile(const std::string& output, const std::string& model_path,
                               const std::vector<std::string>& data_files) {
  if (IsSameFile(output, model_path))
    return BadInput("that would overwrite the model ", model_path);
  for (const std::string& file : data_files) {
    if (!IsSameFile(output, file)) continue;
    return BadInput("that would overwrite ", file, ", which holds weights of ", model_path);
  }
  return absl::OkStatus();
}

}  // namespace whet
