// Where compiled models are kept: the user's cache folder, or a temporary one if that cannot be
// written. docs/cache.md describes both.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "client/session/cache/digest.h"
#include "client/session/cache/folder.h"
#include "client/session/options.h"

namespace whet::session {

using Json = nlohmann::json;

// Immutable, and holds no descriptor. Keys are digests from hasher().
class Cache {
 public:
  // Reads the environment, and the secret, which it makes if there is none.
  Cache();

  const Hasher& hasher() const { return *hasher_; }
  int64_t limit_bytes() const { return limit_bytes_; }

  // Calls `visit` with each folder that exists, the user's own first, until it returns true.
  bool Search(const std::function<bool(const Folder&)>& visit) const;

  // Calls `write` with the first folder for which it does not throw CannotWrite, and trims that
  // folder afterwards. It is called again if it throws Cleared. Returns
  // why the user's own folder could not be used, if it could not.
  std::string Write(const std::function<void(const Folder&)>& write) const;

  // A note is a small value under a key. One that is damaged reads as absent.
  std::optional<Json> ReadNote(const Folder& folder, const std::string& key) const;
  void WriteNote(const Folder& folder, const std::string& key, const Json& value) const;
  std::shared_ptr<const void> PinNote(const std::string& key) const;

  // The note under `key`. If there is none, one caller makes it while the others wait.
  Json Memoize(const std::string& key, const std::function<Json(Workspace&)>& make,
               const Observer& observer) const;

 private:
  std::vector<std::filesystem::path> paths_;  // The user's own, if any, and then temporary ones.
  int64_t limit_bytes_;
  std::optional<Hasher> hasher_;
};

// Bytes that are not UTF-8 are replaced.
std::string TextOf(const Json& value);

// One turn of a wait. Throws kInterrupted if the observer says so.
void Pause(const Observer& observer);
// Waits for the lock, unless the observer interrupts.
Lock AwaitLock(const Folder& folder, const std::string& key, const Observer& observer);

}  // namespace whet::session
