#include "database/sqlite/writer_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <tuple>

#include "database/sqlite/errors.h"
#include "proto/status.h"

namespace whet {
namespace {

// The database itself cannot be the lock: closing any descriptor of it drops SQLite's own locks.
std::string LockPath(const std::string& database) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::weakly_canonical(database, error);
  return Cat(error ? database : real.string(), "-lock");
}

// An open file description lock belongs to one open(), and can be queried without taking it.
struct flock WholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

bool IsStillAt(int file, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

}  // namespace

absl::StatusOr<std::unique_ptr<WriterLock>> WriterLock::Take(const std::string& database) {
  const std::string path = LockPath(database);
  while (true) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (file < 0 && IsNoSpace(errno)) {
      return absl::ResourceExhaustedError(Cat(database, ": the disk is full"));
    }
    if (file < 0) return BadInput("cannot write to ", database, ": ", std::strerror(errno));
    if (struct flock whole = WholeFile(); fcntl(file, F_OFD_SETLK, &whole) != 0) {
      const int error = errno;
      close(file);
      if (error == ENOSYS || error == ENOLCK || error == EOPNOTSUPP) {
        return absl::FailedPreconditionError(
            Cat("cannot lock ", path, ": its file system offers no locks. Keep the database on a ",
                "local disk, or mount with locks, which for Lustre is the option `flock`"));
      }
      if (error != EAGAIN && error != EACCES) {
        return absl::InternalError(Cat("cannot lock ", path, ": ", std::strerror(error)));
      }
      const std::string address = Advertised(database);
      return absl::AlreadyExistsError(address.empty()
                                          ? Cat(database, " is in use by another whet")
                                          : Cat(database, " is already served, at ", address));
    }
    // The last holder may have removed the file between our opening and locking it.
    if (IsStillAt(file, path)) {
      std::unique_ptr<WriterLock> lock(new WriterLock(path, file));
      lock->Advertise("");
      return lock;
    }
    close(file);
  }
}

WriterLock::~WriterLock() {
  unlink(path_.c_str());
  close(file_);
}

// A hint only, so a failure to write it is no error.
void WriterLock::Advertise(const std::string& address) const {
  if (ftruncate(file_, 0) == 0) std::ignore = pwrite(file_, address.data(), address.size(), 0);
}

std::string WriterLock::Advertised(const std::string& database) {
  const int file = open(LockPath(database).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  struct flock whole = WholeFile();
  const bool held = fcntl(file, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  std::string address(512, '\0');
  address.resize(held ? std::max<ssize_t>(0, read(file, address.data(), address.size())) : 0);
  close(file);
  return address;
}

}  // namespace whet
