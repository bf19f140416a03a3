#include "tuner/service/access/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <ctime>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "proto/credentials.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Time ExpiryOf(const X509* certificate) {
  std::tm parts{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

}  // namespace

absl::StatusOr<TlsIdentity> LoadTlsIdentity(const std::string& chain_path,
                                            const std::string& key_path) {
  TlsIdentity identity;
  WHET_ASSIGN_OR_RETURN(identity.chain_pem, ReadCredentialFile(chain_path));
  WHET_ASSIGN_OR_RETURN(identity.key_pem, ReadCredentialFile(key_path));
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  SSL_CTX* context = SSL_CTX_new(TLS_server_method());
  if (context == nullptr) return absl::InternalError("cannot set up TLS");
  identity.context.reset(context, SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // Without this, OpenSSL would ask for a key's password at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context, chain_path.c_str()) != 1) {
    return BadInput(chain_path, " holds no usable certificate in PEM form");
  }
  identity.expiry = ExpiryOf(SSL_CTX_get0_certificate(context));
  if (identity.expiry < absl::Now())
    return BadInput("the certificate in ", chain_path, " has expired");
  // An expired signer is only logged, since a client may trust the certificate by another path.
  STACK_OF(X509)* signers = nullptr;
  SSL_CTX_get0_chain_certs(context, static_cast<void*>(&signers));
  for (int i = 0; i < sk_X509_num(signers); ++i) {
    identity.expiry = std::min(identity.expiry, ExpiryOf(sk_X509_value(signers, i)));
  }
  if (SSL_CTX_use_PrivateKey_file(context, key_path.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return BadInput(key_path, " does not hold the key of ", chain_path,
                    ", in PEM form and without a password");
  }
  return identity;
}

}  // namespace whet
