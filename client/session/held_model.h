// A model's files as they were when a session was made.
//
// A child never reads the user's files, which may change at any moment. It reads a copy, and the
// copy is hashed after it is made. So what goes into the cache is always what its key says.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/session/cache/cache.h"
#include "client/session/child.h"
#include "client/session/source.h"

namespace whet::session {

// A file no longer holds what was hashed.
class Overwritten : public Error {
 public:
  explicit Overwritten(const std::string& message) : Error(Kind::kBadInput, message) {}
};

// After Keep, any number of threads may use one at once. The cache must outlive it.
class HeldModel {
 public:
  // Hashes the model and its external data. A model that the cache has not seen is first read by a
  // child. A source's memory is in use until Keep has returned.
  HeldModel(const Source& source, const Cache& cache, std::filesystem::path program,
            const Observer& observer);

  // Takes a copy of what was given in memory: in the cache, unless it is small.
  void Keep();

  // For messages: the user's path, or "the model".
  const std::string& name() const { return name_; }
  // Of the model and its external data.
  const std::string& digest() const { return digest_; }
  // As in Session::declarations, but an output's type and any shape are null if the file has none.
  const Json& declarations() const { return declarations_; }

  // Copies the files into the workspace, and returns `whet COMMAND MODEL` for the copy. `axes` is a
  // list of [input, axis, name or size] that replace what the model declares.
  ChildCommand Stage(Workspace& workspace, const std::string& command, const Json& axes,
                     const Observer& observer) const;

 private:
  struct Content {
    std::string digest;
    std::vector<Bytes> parts;
    std::shared_ptr<const void> owner;  // Null while the parts are the caller's.
  };

  Content Hold(const MemoryFile& file) const;
  Content Hold(const std::filesystem::path& path, const std::string& subject) const;
  Content HoldData(const Source& source, const std::filesystem::path& location) const;
  void Copy(const Content& content, Workspace& workspace, const std::filesystem::path& file) const;

  const Cache& cache_;
  std::filesystem::path program_;
  std::string name_ = "the model";
  std::string file_name_ = "model.onnx";  // Of the copy. A daemon calls its jobs so.
  Content model_;
  std::map<std::filesystem::path, Content> data_;  // By location.
  std::string digest_;
  Json declarations_;
  std::shared_ptr<const void> declarations_pin_;
};

// Runs a child that works in `workspace`. Throws Cleared if the workspace is removed meanwhile,
// CannotWrite if the child fails for lack of room, and as ChildResult::Check if it fails otherwise.
ChildResult RunIn(const Workspace& workspace, const ChildCommand& command,
                  const Observer& observer);

// Calls `load`, which makes a HeldModel and uses it, and again if it throws Overwritten.
template <typename Load>
auto RetryIfOverwritten(const Load& load) {
  constexpr int kMostRetries = 3;
  for (int retries = 0;; ++retries) {
    try {
      return load();
    } catch (const Overwritten&) {
      if (retries == kMostRetries) throw;
    }
  }
}

}  // namespace whet::session
