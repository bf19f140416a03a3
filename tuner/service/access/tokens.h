// The file of tokens that a daemon accepts. Each line is "SHA256 ROLE NAME", or starts with '#'.
//
// A token is 256 random bits, so its hash gives nothing away and needs neither salt nor stretching.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "tuner/service/access/roles.h"

namespace whet {

// Creates the file if need be. Returns the token, which is stored nowhere.
absl::StatusOr<std::string> AddToken(const std::string& path, const std::string& name, Role role);
absl::Status RevokeToken(const std::string& path, const std::string& name);

struct TokenEntry {
  std::string hash;
  Role role = Role::kRead;
  std::string name;
  size_t offset = 0;  // Of its line in the file.
};

// Safe to call from several threads.
class TokenFile {
 public:
  // Fails on a line that cannot be parsed. A line that goes bad later is logged and skipped.
  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(const std::string& path);

  // Gives the token's role. Reads the file each time, so that a change holds from the next call on.
  // Fails with Unauthenticated for a token that is missing or unknown, with PermissionDenied if its
  // role is not enough, and with Unavailable while the file cannot be read.
  absl::StatusOr<Role> Authorize(std::string_view token, Role needed);

 private:
  explicit TokenFile(std::string path) : path_(std::move(path)) {}

  absl::Status Refresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;
  absl::Mutex mutex_;  // No other mutex is taken under it.
  bool unreadable_ ABSL_GUARDED_BY(mutex_) = false;
  std::string text_ ABSL_GUARDED_BY(mutex_);
  std::vector<TokenEntry> entries_ ABSL_GUARDED_BY(mutex_);  // Parsed from `text_`.
};

// The token in the value of an Authorization header: "Bearer TOKEN" or, as a browser sends it,
// "Basic" with the token for a password. Empty if there is none.
std::string TokenInHeader(std::string_view header);

}  // namespace whet
