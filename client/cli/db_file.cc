#include "client/cli/db_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "database/no_space.h"
#include "database/writer_lock.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status CannotWrite(const std::string& path, absl::StatusCode code) {
  return {IsNoSpace(errno) ? absl::StatusCode::kResourceExhausted : code,
          Cat("cannot write ", path, ": ", std::strerror(errno))};
}

// SQLite keeps a log beside the file that a link leads to.
std::string Resolved(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::weakly_canonical(path, error);
  return error ? path : real.string();
}

// By its header alone, so that a damaged database can be replaced too.
bool HoldsSomethingElse(const std::string& path) {
  constexpr size_t kApplicationIdOffset = 68;
  std::string header(kApplicationIdOffset + 4, '\0');
  const bool is_empty =
      std::ifstream(path, std::ios::binary).read(header.data(), std::ssize(header)).gcount() == 0;
  return !is_empty && !(header.starts_with("SQLite format 3") && header.ends_with("Whet"));
}

// No writer can start on `path` while the result lasts.
absl::StatusOr<std::unique_ptr<WriterLock>> ClaimForReplacing(const std::string& path) {
  const std::string real = Resolved(path);
  std::error_code ignored;
  if (std::filesystem::exists(real, ignored) && !std::filesystem::is_regular_file(real, ignored)) {
    return BadInput("cannot write ", path, ": it exists and is not a file");
  }
  for (const std::string suffix : {"-wal", "-shm", "-journal", "-lock"}) {
    if (!real.ends_with(suffix)) continue;
    const std::string owner = real.substr(0, real.size() - suffix.size());
    if (std::filesystem::exists(owner, ignored)) {
      return BadInput("cannot write ", path, ": that name belongs to the database ", owner);
    }
  }
  absl::StatusOr<std::unique_ptr<WriterLock>> lock = WriterLock::Take(path);
  if (absl::IsAlreadyExists(lock.status())) {
    return BadInput(lock.status().message(), ": export to another file");
  }
  // The next reader would apply the log to the new file.
  for (const char* suffix : {"-wal", "-journal"}) {
    if (const auto bytes = std::filesystem::file_size(real + suffix, ignored);
        !ignored && bytes > 0) {
      return BadInput(path, " is a database with a log, ", real, suffix,
                      ": export to another file");
    }
  }
  if (lock.ok() && HoldsSomethingElse(real)) {
    return BadInput(path,
                    " exists and is not a Whet database: remove it, or export to another file");
  }
  return lock;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DraftFile>> DraftFile::Beside(const std::string& destination) {
  const std::string path = std::filesystem::path(Resolved(destination))
                               .replace_filename(Cat(".whet-", absl::Hex(std::random_device()())));
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return CannotWrite(destination, absl::StatusCode::kInvalidArgument);
  return std::unique_ptr<DraftFile>(new DraftFile(path, destination, file));
}

DraftFile::~DraftFile() {
  unlink(path_.c_str());
  close(file_);
}

absl::Status DraftFile::PutInPlace() {
  if (fsync(file_) != 0) return CannotWrite(destination_, absl::StatusCode::kDataLoss);
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<WriterLock> lock, ClaimForReplacing(destination_));
  if (std::rename(path_.c_str(), Resolved(destination_).c_str()) == 0) return absl::OkStatus();
  return CannotWrite(destination_, absl::StatusCode::kDataLoss);
}

absl::Status CheckReplaceable(const std::string& path) { return ClaimForReplacing(path).status(); }

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

}  // namespace whet
