#include "proto/credentials.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLongestCredentialFile = 4 << 20;
constexpr size_t kLongestToken = 256;

absl::StatusOr<std::string> ReadToken(const std::string& path, std::string token) {
  if (path.empty() && token.empty()) return token;
  if (!path.empty()) {
    const absl::StatusOr<std::string> text = ReadCredentialFile(path);
    if (!text.ok() && path.starts_with(kTokenPrefix)) {
      return BadInput("cannot read the token file: give its path, or put the token in WHET_TOKEN");
    }
    WHET_ASSIGN_OR_RETURN(token, text);
  }
  absl::StripAsciiWhitespace(&token);
  if (token.empty() || token.size() > kLongestToken ||
      !std::ranges::all_of(token, [](char c) { return absl::ascii_isgraph(c); })) {
    return BadInput(path.empty() ? "WHET_TOKEN" : path,
                    " does not hold a token: that is the one word which `whet token add` prints");
  }
  return token;
}

}  // namespace

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::string> ReadCredentialFile(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return BadInput("cannot read ", path, ": ", std::strerror(errno));
  const absl::Cleanup close = [file] { std::fclose(file); };
  std::string text;
  std::array<char, 4096> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file)) {
    text.append(block.data(), count);
    if (text.size() > kLongestCredentialFile) return BadInput(path, " is too long");
  }
  if (std::ferror(file) != 0) return BadInput("cannot read ", path, ": ", std::strerror(errno));
  return text;
}

CredentialSources CredentialSourcesFromEnvironment() {
  return {Environment("WHET_CA"), Environment("WHET_TOKEN_FILE"), Environment("WHET_TOKEN")};
}

absl::StatusOr<Credentials> ReadCredentials(const CredentialSources& sources) {
  Credentials credentials;
  WHET_ASSIGN_OR_RETURN(credentials.token, ReadToken(sources.token_file, sources.token));
  const std::string& ca = sources.ca;
  credentials.allow_clear_token = ca == "none";
  if (ca.empty() || credentials.allow_clear_token) return credentials;
  WHET_ASSIGN_OR_RETURN(credentials.ca_pem, ReadCredentialFile(ca));
  if (credentials.ca_pem.find("-----BEGIN CERTIFICATE-----") == std::string::npos) {
    return BadInput(ca, " holds no certificate in PEM form");
  }
  return credentials;
}

}  // namespace whet
