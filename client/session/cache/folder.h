// A folder that only this user can write, and that many processes use at once.
//
// A file appears whole, by a rename, and is never changed afterwards. So readers take no lock, and
// whatever a killed process leaves is a lock that nobody holds or a workspace that nobody owns.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/session/cache/files.h"

namespace whet::session {

// The cache was cleared under a writer, who may start again.
class Cleared : public CannotWrite {
 public:
  Cleared() : CannotWrite("it was removed meanwhile") {}
};

// Files are found through the descriptor that was checked, so nothing that happens to the path
// afterwards puts another user's files in their place.
class Folder {
 public:
  // Takes all rights away from other users. Throws CannotWrite if the folder is another user's, or
  // does not exist and is not or cannot be made.
  Folder(std::filesystem::path path, bool create);

  const std::filesystem::path& path() const { return path_; }
  const Descriptor& descriptor() const { return descriptor_; }

  // Holds nothing unless `name` is a plain file that only this user can have written. Counts as a
  // use of the file.
  Descriptor Open(const std::string& name) const;
  void Remove(const std::string& name) const;

  // These two leave alone all files under names that Whet does not give.
  // Removes the locks and workspaces of killed processes. Throws CannotWrite.
  void Sweep() const;
  // Removes the entries that were used longest ago, until at most `limit_bytes` are left. An entry
  // is the files whose names begin with one digest. One with a pinned file stays, unless it is over
  // the limit by itself.
  void Trim(int64_t limit_bytes) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

// Keeps Trim, in any process, from removing `file` while the result lives. It needs no descriptor.
std::shared_ptr<const void> Pin(const Descriptor& file);

// Excludes other threads and processes until it is destroyed or its process ends. The child of a
// fork does not hold it. The folder must outlive it.
class Lock {
 public:
  // Absent if it is held. `key` is a digest. Throws CannotWrite.
  static std::optional<Lock> Try(const Folder& folder, const std::string& key);

  Lock(Lock&& other) noexcept;
  Lock& operator=(Lock&&) = delete;
  ~Lock();

 private:
  Lock(const Folder& folder, std::string name, void* mapping);

  const Folder& folder_;
  std::string name_;
  void* mapping_;
  pid_t process_;
};

// A place inside a folder for files that are being made. It is not trimmed, and is removed
// with this object. The folder must outlive it. Everything here throws CannotWrite.
class Workspace {
 public:
  explicit Workspace(const Folder& folder);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const Folder& folder() const { return folder_; }
  const std::filesystem::path& path() const { return path_; }

  // `file` is relative to path(), and the folders in it are made.
  Descriptor Create(const std::filesystem::path& file);
  void Write(const std::filesystem::path& file, std::span<const Bytes> parts);
  // Throws Cleared if the workspace is gone, or a file that Create made in it. A child that failed
  // for that reason has said nothing about the model.
  void CheckIntact() const;
  // Throws if a child that failed with this message did so because the disk is full.
  void CheckRoom(std::string_view failure) const;
  // Moves `file` into the folder, in place of anything that has that name, and opens it.
  Descriptor Publish(const std::string& file, const std::string& name) const;

 private:
  const Folder& folder_;
  std::string key_;
  std::optional<Lock> lock_;
  std::filesystem::path path_;
  std::vector<std::filesystem::path> created_;
};

}  // namespace whet::session
