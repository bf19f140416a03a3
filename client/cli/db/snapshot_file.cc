#include "client/cli/db/snapshot_file.h"

#include <filesystem>
#include <fstream>

#include "database/sqlite/writer_lock.h"
#include "proto/status.h"

namespace whet {
namespace {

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

absl::StatusOr<std::unique_ptr<DraftFile>> DraftSnapshot(const std::string& destination) {
  std::error_code ignored;
  const bool is_link = std::filesystem::is_symlink(destination, ignored);
  return DraftFile::Beside(is_link ? Resolved(destination) : destination);
}

absl::Status PutSnapshotInPlace(const DraftFile& draft) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<WriterLock> lock,
                        ClaimForReplacing(draft.destination()));
  return draft.PutInPlace();
}

absl::Status CheckReplaceable(const std::string& path) { return ClaimForReplacing(path).status(); }

}  // namespace whet
