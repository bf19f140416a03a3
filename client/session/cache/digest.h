// Names content by XXH3-128 under a random secret. Every load hashes the model and its library, so
// the hash has to be about as quick as memory. XXH3 is not cryptographic, but two files cannot be
// made to collide without the secret, which never leaves the user's cache.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/session/cache/files.h"

namespace whet::session {

inline constexpr size_t kDigestDigits = 32;

// Has the form of a digest, and names nothing yet.
inline std::string RandomKey() { return Hexadecimal(RandomBytes(kDigestDigits / 2)); }

// Digests are hexadecimal text. Any number of threads may use one at once.
class Hasher {
 public:
  static constexpr size_t kSecretBytes = 192;

  explicit Hasher(std::string secret) : secret_(std::move(secret)) {}
  const std::string& secret() const { return secret_; }

  // Where one field ends and the next begins is part of what is hashed.
  std::string OfFields(std::initializer_list<std::string_view> fields) const;

  // These two agree, however the content is cut into parts. Large content is shared among threads.
  std::string OfContent(std::span<const Bytes> parts) const;
  // Absent if the file cannot be read.
  std::optional<std::string> OfFile(const Descriptor& file) const;

 private:
  std::string secret_;
};

}  // namespace whet::session
