#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <string>

namespace whet {

// A name for an existing file or folder that no tool reads as a pattern: LLVM puts a random digit
// in place of each % in the path of an output, and the dynamic loader expands $LIB and its like.
// The name is valid in this process, while the object lasts.
class PlainPath {
 public:
  explicit PlainPath(const std::filesystem::path& path) : path_(path) {
    if (path.native().find_first_of("%$") == std::string::npos) return;
    file_ = open(path.c_str(), O_PATH | O_CLOEXEC);
    if (file_ >= 0) path_ = "/proc/self/fd/" + std::to_string(file_);
  }
  PlainPath(const PlainPath&) = delete;
  PlainPath& operator=(const PlainPath&) = delete;
  ~PlainPath() {
    if (file_ >= 0) close(file_);
  }

  const std::filesystem::path& get() const { return path_; }

 private:
  std::filesystem::path path_;
  int file_ = -1;
};

}  // namespace whet
