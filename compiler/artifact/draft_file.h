// The one way in which Whet replaces a file: whole, or not at all.
#pragma once

#include <csignal>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace whet {

// A file that is written in a private folder beside its destination, and then takes its place. The
// folder's name is reserved by creating it, so writers never collide, whichever hosts or containers
// they are in. It is removed with this object.
//
// Failures name the destination. A full disk is ResourceExhausted.
class DraftFile {
 public:
  // Fails with InvalidArgument if `destination` is no plain file, or cannot be written.
  static absl::StatusOr<std::unique_ptr<DraftFile>> Beside(const std::string& destination);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  const std::string& destination() const { return destination_; }
  // Where to write the draft. Nothing is there at first.
  std::string path() const { return folder_ / "draft"; }
  // The private folder, which may also hold intermediate files.
  const std::filesystem::path& folder() const { return folder_; }

  // Writes the draft, or another `file` in its folder.
  absl::Status Write(std::string_view contents) const { return Write(contents, path()); }
  absl::Status Write(std::string_view contents, const std::filesystem::path& file) const;
  // For a write that the caller made, and that has just failed with `errno`.
  absl::Status WriteFailure() const;

  // Replaces the destination, once the draft is on the disk, and returns when the change is too. A
  // link there is not followed.
  absl::Status PutInPlace() const;

 private:
  DraftFile(std::filesystem::path folder, std::string destination)
      : folder_(std::move(folder)), destination_(std::move(destination)) {}

  const std::filesystem::path folder_;
  const std::string destination_;
};

// While it lasts, signals that would end the process wait, if they come to this thread. Made before
// a draft that takes only seconds, it keeps Ctrl-C from leaving a hidden copy of the weights.
class DeferredEndings {
 public:
  DeferredEndings();
  DeferredEndings(const DeferredEndings&) = delete;
  DeferredEndings& operator=(const DeferredEndings&) = delete;
  ~DeferredEndings();

 private:
  sigset_t blocked_before_{};
};

// Replaces `path` with all of `contents`, or leaves it as it was.
absl::Status WriteWholeFile(const std::string& path, std::string_view contents);

}  // namespace whet
