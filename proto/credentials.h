// What a client shows to a daemon, and whom it trusts to be one.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace whet {

// A connection uses TLS if there is a CA, or if a token would leave this machine; without a CA it
// then trusts the system's. A socket in the file system never uses TLS.
struct Credentials {
  std::string ca_pem;
  std::string token;
  bool allow_clear_token = false;  // Send the token to any address without TLS.
};

// Where credentials are to be read from. Any of them may be empty.
struct CredentialSources {
  std::string ca;          // A PEM file, or "none" for `allow_clear_token`.
  std::string token_file;  // Takes precedence over `token`.
  std::string token;
};

// The values of WHET_CA, WHET_TOKEN_FILE and WHET_TOKEN.
CredentialSources CredentialSourcesFromEnvironment();

// Fails with InvalidArgument. No error message holds a token.
absl::StatusOr<Credentials> ReadCredentials(const CredentialSources& sources);

// Every token starts with this, so that one is recognised where it should not be.
inline constexpr char kTokenPrefix[] = "whet_";

// A certificate, a key, a token or a list of them. Fails with InvalidArgument, naming `path`.
absl::StatusOr<std::string> ReadCredentialFile(const std::string& path);

// Empty if the variable is not set.
std::string Environment(const char* name);

}  // namespace whet
