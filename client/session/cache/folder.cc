#include "client/session/cache/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <tuple>

#include "client/session/cache/digest.h"

namespace whet::session {
namespace {

namespace fs = std::filesystem;

constexpr char kLockSuffix[] = ".lock";
constexpr char kWorkspaceSuffix[] = ".work";
constexpr int kReadFlags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

[[noreturn]] void FailToWrite(const fs::path& folder) {
  if (errno == ENOENT) throw Cleared();
  throw CannotWrite("cannot write to " + folder.string() + ": " + ErrorText());
}

// As create_directories, but whatever the umask, what it makes is private.
bool MakeFolders(const fs::path& path) {
  const auto make = [&] { return mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST; };
  return make() ||
         (errno == ENOENT && path.has_relative_path() && MakeFolders(path.parent_path()) && make());
}

bool IsPrivate(const struct stat& info) {
  return info.st_uid == geteuid() && (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// The names in `folder` that are a digest, a dot and a suffix.
std::vector<std::string> OwnNames(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::string name = it->path().filename();
    if (name.find_first_not_of(kHexDigits) == kDigestDigits && name[kDigestDigits] == '.') {
      names.push_back(std::move(name));
    }
  }
  return names;
}

bool IsTransient(const std::string& name) {
  return name.ends_with(kLockSuffix) || name.ends_with(kWorkspaceSuffix);
}

}  // namespace

Folder::Folder(fs::path path, bool create) : path_(std::move(path)) {
  const auto refuse = [&](const std::string& reason) {
    return CannotWrite("cannot use " + path_.string() + ": " + reason);
  };
  if (create && !MakeFolders(path_)) throw refuse(ErrorText());
  // The user may link the cache to another disk, but nobody else may choose where it lies.
  struct stat info{};
  const bool own_link =
      lstat(path_.c_str(), &info) == 0 && S_ISLNK(info.st_mode) && info.st_uid == geteuid();
  descriptor_ = Descriptor(
      open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC | (own_link ? 0 : O_NOFOLLOW)));
  if (!descriptor_ || fstat(descriptor_.get(), &info) != 0) throw refuse(ErrorText());
  if (info.st_uid != geteuid()) throw refuse("it belongs to another user");
  if ((info.st_mode & (S_IRWXG | S_IRWXO)) == 0) return;
  // Some file systems accept the call and keep their modes.
  fchmod(descriptor_.get(), info.st_mode & S_IRWXU);
  fstat(descriptor_.get(), &info);
  if (!IsPrivate(info)) throw refuse("other users may write to it");
}

Descriptor Folder::Open(const std::string& name) const {
  Descriptor file(openat(descriptor_.get(), name.c_str(), kReadFlags));
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0 || !S_ISREG(info.st_mode) || !IsPrivate(info)) {
    return {};
  }
  futimens(file.get(), nullptr);
  return file;
}

void Folder::Remove(const std::string& name) const { unlinkat(descriptor_.get(), name.c_str(), 0); }

void Folder::Sweep() const {
  for (const std::string& name : OwnNames(path_)) {
    if (!IsTransient(name)) continue;
    const std::optional<Lock> abandoned = Lock::Try(*this, name.substr(0, kDigestDigits));
    std::error_code ignored;
    if (abandoned && name.ends_with(kWorkspaceSuffix)) fs::remove_all(path_ / name, ignored);
  }
}

void Folder::Trim(int64_t limit_bytes) const {
  struct Files {
    std::vector<std::string> names;
    std::pair<int64_t, int64_t> last_use;
    int64_t bytes = 0;
  };
  std::map<std::string, Files> by_digest;
  int64_t total_bytes = 0;
  for (const std::string& name : OwnNames(path_)) {
    struct stat info{};
    if (IsTransient(name) ||
        fstatat(descriptor_.get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const int64_t bytes = std::max<int64_t>(info.st_size, info.st_blocks * S_BLKSIZE);
    Files& entry = by_digest[name.substr(0, kDigestDigits)];
    entry.names.push_back(name);
    entry.last_use = std::max(entry.last_use, {info.st_mtim.tv_sec, info.st_mtim.tv_nsec});
    entry.bytes += bytes;
    total_bytes += bytes;
  }
  // An entry that could never stay does not push the others out before it goes.
  std::multimap<std::tuple<bool, std::pair<int64_t, int64_t>>, const Files*> in_order;
  for (const auto& [digest, entry] : by_digest) {
    in_order.emplace(std::tuple(entry.bytes <= limit_bytes, entry.last_use), &entry);
  }
  const auto is_pinned = [&](const std::string& name) {
    const Descriptor file(openat(descriptor_.get(), name.c_str(), kReadFlags));
    return flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  };
  for (const auto& [order, entry] : in_order) {
    if (total_bytes <= limit_bytes) break;
    if (entry->bytes <= limit_bytes && std::ranges::any_of(entry->names, is_pinned)) continue;
    for (const std::string& name : entry->names) Remove(name);
    total_bytes -= entry->bytes;
  }
}

// The mapping keeps the file open, and so locked. If Trim has the lock, the file is as good as
// gone.
std::shared_ptr<const void> Pin(const Descriptor& file) {
  return flock(file.get(), LOCK_SH | LOCK_NB) == 0 ? Map(file, 1) : nullptr;
}

// A lock lasts as long as its file is open anywhere. A descriptor would be copied by a fork and
// keep the lock alive after a kill, so the file is held open by a mapping, which a fork can leave
// out.
std::optional<Lock> Lock::Try(const Folder& folder, const std::string& key) {
  const std::string name = key + kLockSuffix;
  while (true) {
    const Descriptor file(openat(folder.descriptor().get(), name.c_str(),
                                 O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file) FailToWrite(folder.path());
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) return std::nullopt;
      FailToWrite(folder.path());
    }
    // The last holder removed its file, perhaps after this one was opened.
    struct stat held{};
    struct stat named{};
    fstat(file.get(), &held);
    if (fstatat(folder.descriptor().get(), name.c_str(), &named, 0) != 0 && errno != ENOENT) {
      FailToWrite(folder.path());
    }
    if (held.st_ino != named.st_ino) continue;
    void* mapping = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
    if (mapping == MAP_FAILED) FailToWrite(folder.path());
    madvise(mapping, 1, MADV_DONTFORK);
    return Lock(folder, name, mapping);
  }
}

Lock::Lock(const Folder& folder, std::string name, void* mapping)
    : folder_(folder), name_(std::move(name)), mapping_(mapping), process_(getpid()) {}

Lock::Lock(Lock&& other) noexcept
    : folder_(other.folder_),
      name_(std::move(other.name_)),
      mapping_(std::exchange(other.mapping_, nullptr)),
      process_(other.process_) {}

Lock::~Lock() {
  if (mapping_ == nullptr || process_ != getpid()) return;
  folder_.Remove(name_);
  munmap(mapping_, 1);
}

Workspace::Workspace(const Folder& folder)
    : folder_(folder),
      key_(RandomKey()),
      lock_(Lock::Try(folder, key_)),
      path_(folder.path() / (key_ + kWorkspaceSuffix)) {
  // A Sweep that met the new lock's file first holds it for a moment.
  while (!lock_) {
    if (std::optional<Lock> lock = Lock::Try(folder, key_)) lock_.emplace(*std::move(lock));
  }
  if (mkdirat(folder.descriptor().get(), path_.filename().c_str(), S_IRWXU) != 0) {
    FailToWrite(folder.path());
  }
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Descriptor Workspace::Create(const fs::path& file) {
  fs::path relative = path_.filename();
  for (const fs::path& part : file.parent_path()) {
    mkdirat(folder_.descriptor().get(), (relative /= part).c_str(), S_IRWXU);
  }
  relative /= file.filename();
  Descriptor made(openat(folder_.descriptor().get(), relative.c_str(),
                         O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!made) FailToWrite(folder_.path());
  created_.push_back(path_ / file);
  return made;
}

void Workspace::Write(const fs::path& file, std::span<const Bytes> parts) {
  const Descriptor made = Create(file);
  for (const Bytes part : parts) {
    if (!WriteAll(made, part)) FailToWrite(folder_.path());
  }
}

void Workspace::CheckIntact() const {
  const auto exists = [](const fs::path& path) { return access(path.c_str(), F_OK) == 0; };
  if (!exists(path_) || !std::ranges::all_of(created_, exists)) throw Cleared();
}

void Workspace::CheckRoom(std::string_view failure) const {
  for (const int number : {ENOSPC, EDQUOT}) {
    errno = number;
    if (failure.find(strerrordesc_np(number)) != std::string::npos) FailToWrite(folder_.path());
  }
  // The linker writes through a mapping, and so dies of a signal where a write would have failed.
  constexpr uint64_t kLeastRoomBytes = 1 << 20;
  struct statvfs disk{};
  if (fstatvfs(folder_.descriptor().get(), &disk) != 0 || disk.f_blocks == 0) return;
  errno = ENOSPC;
  if (disk.f_bavail * disk.f_frsize < kLeastRoomBytes) FailToWrite(folder_.path());
}

Descriptor Workspace::Publish(const std::string& file, const std::string& name) const {
  const int folder = folder_.descriptor().get();
  const fs::path relative = path_.filename() / file;
  Descriptor opened(openat(folder, relative.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened || fchmod(opened.get(), S_IRUSR | S_IWUSR) != 0 ||
      renameat(folder, relative.c_str(), folder, name.c_str()) != 0) {
    FailToWrite(folder_.path());
  }
  return opened;
}

}  // namespace whet::session
