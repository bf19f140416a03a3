#include "tuner/service/access/tokens.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "proto/credentials.h"
#include "proto/log.h"
#include "proto/status.h"

namespace whet {
namespace {

using Bits256 = std::array<unsigned char, SHA256_DIGEST_LENGTH>;
constexpr size_t kHashDigits = 2 * sizeof(Bits256);
constexpr size_t kLongestTokenName = 64;

std::string HexOf(const Bits256& bits) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bits.data()), bits.size()});
}

std::string HashOfToken(std::string_view token) {
  Bits256 digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return HexOf(digest);
}

bool IsTokenName(const std::string& name) {
  return !name.empty() && name.size() <= kLongestTokenName && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-@", c);
  });
}

struct ParsedTokens {
  std::vector<TokenEntry> entries;
  absl::Status fault;  // Of the first bad line. It does not quote the line, which may be a token.
};

ParsedTokens ParseTokens(const std::string& path, const std::string& text) {
  ParsedTokens parsed;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    const absl::StatusOr<Role> role = ParseRole(words.size() == 3 ? words[1] : "");
    if (role.ok() && words[0].size() == kHashDigits && IsTokenName(words[2]) &&
        words[0].find_first_not_of("0123456789abcdef") == std::string::npos) {
      parsed.entries.push_back(
          {words[0], *role, words[2], static_cast<size_t>(line.data() - text.data())});
    } else {
      parsed.fault.Update(BadInput(path, ", line ", number,
                                   ": expected HASH ROLE NAME, as `whet token add` writes it"));
    }
  }
  return parsed;
}

struct TokenEdit {
  size_t offset;
  std::string bytes;
};

// The file is changed in place, by one small write. It so keeps its owner, its mode and any mount
// into a container, and a daemon that reads meanwhile misses no other token.
absl::Status EditTokens(
    const std::string& path, int open_flags,
    const std::function<absl::StatusOr<TokenEdit>(const std::string& text)>& decide) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | open_flags, 0644);
  if (file < 0) return BadInput("cannot write to ", path, ": ", std::strerror(errno));
  const absl::Cleanup unlock = [file] { close(file); };
  flock(file, LOCK_EX);
  WHET_ASSIGN_OR_RETURN(const std::string text, ReadCredentialFile(path));
  WHET_ASSIGN_OR_RETURN(const TokenEdit edit, decide(text));
  errno = ENOSPC;  // The cause of a short write.
  if (pwrite(file, edit.bytes.data(), edit.bytes.size(), edit.offset) != std::ssize(edit.bytes) ||
      fsync(file) != 0) {
    return absl::DataLossError(Cat("cannot write to ", path, ": ", std::strerror(errno)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> AddToken(const std::string& path, const std::string& name, Role role) {
  if (!IsTokenName(name)) {
    return BadInput("a token's name is up to ", kLongestTokenName, " letters, digits and ._-@");
  }
  Bits256 secret;
  if (RAND_bytes(secret.data(), secret.size()) != 1) return absl::InternalError("no random bytes");
  std::string token = Cat(kTokenPrefix, HexOf(secret));
  WHET_RETURN_IF_ERROR(
      EditTokens(path, O_CREAT, [&](const std::string& text) -> absl::StatusOr<TokenEdit> {
        const ParsedTokens parsed = ParseTokens(path, text);
        WHET_RETURN_IF_ERROR(parsed.fault);
        if (std::ranges::count(parsed.entries, name, &TokenEntry::name) > 0) {
          return BadInput(path, " has a token named ", name, ": revoke it, or take another name");
        }
        return TokenEdit{text.size(),
                         Cat(text.empty() || text.ends_with('\n') ? "" : "\n", HashOfToken(token),
                             " ", RoleName(role), " ", name, "\n")};
      }));
  return token;
}

absl::Status RevokeToken(const std::string& path, const std::string& name) {
  // A name is there twice if files were joined by hand.
  for (bool first = true, more = true; more; first = false) {
    WHET_RETURN_IF_ERROR(
        EditTokens(path, 0, [&](const std::string& text) -> absl::StatusOr<TokenEdit> {
          const std::vector<TokenEntry> entries = ParseTokens(path, text).entries;
          const auto entry = std::ranges::find(entries, name, &TokenEntry::name);
          more = entry != entries.end();
          if (more) return TokenEdit{entry->offset, "# revoked "};
          if (first) return BadInput(path, " has no token of that name");
          return TokenEdit{};
        }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(const std::string text, ReadCredentialFile(path));
  WHET_RETURN_IF_ERROR(ParseTokens(path, text).fault);
  return std::unique_ptr<TokenFile>(new TokenFile(path));
}

absl::Status TokenFile::Refresh() {
  absl::StatusOr<std::string> text = ReadCredentialFile(path_);
  if (!std::exchange(unreadable_, !text.ok()) && unreadable_) {
    LogWarning("refusing all callers", {{"error", std::string(text.status().message())}});
  }
  if (!text.ok()) return absl::UnavailableError("the daemon cannot read its file of tokens");
  if (*text == text_) return absl::OkStatus();
  text_ = *std::move(text);
  ParsedTokens parsed = ParseTokens(path_, text_);
  entries_ = std::move(parsed.entries);
  LogInfo("read the tokens", {{"tokens", std::ssize(entries_)}});
  if (!parsed.fault.ok()) LogWarning(std::string(parsed.fault.message()));
  return absl::OkStatus();
}

absl::StatusOr<Role> TokenFile::Authorize(std::string_view token, Role needed) {
  if (token.empty()) {
    return absl::UnauthenticatedError(
        Cat("the daemon needs a token with the role ", RoleName(needed),
            ": give --token-file FILE, or set WHET_TOKEN. `whet token add` makes one"));
  }
  const std::string hash = HashOfToken(token);
  const absl::MutexLock lock(&mutex_);
  WHET_RETURN_IF_ERROR(Refresh());
  const TokenEntry* holder = nullptr;
  for (const TokenEntry& entry : entries_) {
    if (CRYPTO_memcmp(entry.hash.data(), hash.data(), kHashDigits) == 0) holder = &entry;
  }
  if (holder == nullptr) {
    return absl::UnauthenticatedError("the daemon does not know this token, or it was revoked");
  }
  if (Includes(holder->role, needed)) return holder->role;
  return absl::PermissionDeniedError(Cat("the token named ", holder->name, " has the role ",
                                         RoleName(holder->role), ", and this needs ",
                                         RoleName(needed)));
}

std::string TokenInHeader(std::string_view header) {
  const std::pair<std::string, std::string> words =
      absl::StrSplit(Cat(header), ' ', absl::SkipEmpty());
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return words.second;
  std::string login;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") ||
      !absl::Base64Unescape(words.second, &login) || !absl::StrContains(login, ':')) {
    return "";
  }
  return login.substr(login.find(':') + 1);
}

}  // namespace whet
