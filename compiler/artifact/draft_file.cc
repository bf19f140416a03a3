#include "compiler/artifact/draft_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status CannotWrite(const std::string& path, absl::StatusCode unless_full) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : unless_full,
          Cat("cannot write ", path, ": ", std::strerror(errno))};
}

// If this fails, `errno` says why.
bool Sync(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const absl::Cleanup close_file = [file] { close(file); };
  return fsync(file) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DraftFile>> DraftFile::Beside(const std::string& destination) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(destination, error);
  if (exists(status) && !is_regular_file(status)) {
    return BadInput("cannot write ", destination, ": it exists and is not a file");
  }
  if (error == std::errc::filename_too_long) {
    return BadInput("cannot write ", destination, ": ", error.message());
  }
  // The leading "./" keeps a linker from taking a relative path for a flag.
  std::string folder = "." / std::filesystem::path(destination).replace_filename(".whet-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) {
    return CannotWrite(destination, absl::StatusCode::kInvalidArgument);
  }
  return std::unique_ptr<DraftFile>(new DraftFile(folder, destination));
}

DraftFile::~DraftFile() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

absl::Status DraftFile::Write(std::string_view contents, const std::filesystem::path& file) const {
  std::ofstream stream(file, std::ios::binary);
  stream << contents;
  stream.close();
  return stream ? absl::OkStatus() : WriteFailure();
}

absl::Status DraftFile::WriteFailure() const {
  return CannotWrite(destination_, absl::StatusCode::kDataLoss);
}

absl::Status DraftFile::PutInPlace() const {
  const std::string draft = path();
  if (!Sync(draft) || std::rename(draft.c_str(), destination_.c_str()) != 0) return WriteFailure();
  // The new name is on the disk only once its folder is. A folder may be unreadable, and some file
  // systems cannot sync one.
  const bool lasts = Sync(folder_.parent_path()) || errno == EACCES || errno == EINVAL;
  return lasts ? absl::OkStatus() : WriteFailure();
}

DeferredEndings::DeferredEndings() {
  sigset_t endings;
  sigemptyset(&endings);
  for (const int ending : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) sigaddset(&endings, ending);
  pthread_sigmask(SIG_BLOCK, &endings, &blocked_before_);
}

DeferredEndings::~DeferredEndings() { pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr); }

absl::Status WriteWholeFile(const std::string& path, std::string_view contents) {
  const DeferredEndings deferred;
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> draft, DraftFile::Beside(path));
  WHET_RETURN_IF_ERROR(draft->Write(contents));
  return draft->PutInPlace();
}

}  // namespace whet
