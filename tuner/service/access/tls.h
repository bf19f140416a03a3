// A server's certificate and key.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace whet {

// The same identity in the two forms that gRPC and OpenSSL take.
struct TlsIdentity {
  std::string chain_pem;
  std::string key_pem;
  std::shared_ptr<SSL_CTX> context;
  absl::Time expiry;  // The earliest of any certificate in the chain.
};

// Fails, naming the file at fault, unless both are PEM, belong together and have not expired.
absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& chain_path,
                                            const std::string& key_path);

}  // namespace whet
