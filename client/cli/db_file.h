// Putting a snapshot in its place, whole or not at all.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace whet {

// An empty file with a name of its own, which is removed unless it is put in place.
class DraftFile {
 public:
  static absl::StatusOr<std::unique_ptr<DraftFile>> Beside(const std::string& destination);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  const std::string& path() const { return path_; }

  // Replaces the destination, once the draft is on the disk. Fails as CheckReplaceable does.
  absl::Status PutInPlace();

 private:
  DraftFile(std::string path, std::string destination, int file)
      : path_(std::move(path)), destination_(std::move(destination)), file_(file) {}

  const std::string path_;
  const std::string destination_;
  const int file_;
};

// Fails if `path` is neither empty nor a Whet database, is one that has a writer or a log, or is a
// part of one.
absl::Status CheckReplaceable(const std::string& path);

// Whether both exist and are one file, under whatever names.
bool IsSameFile(const std::string& a, const std::string& b);

}  // namespace whet
