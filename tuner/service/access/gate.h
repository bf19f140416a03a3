// Authorises a call from its headers. A call that is refused reaches no handler, takes no thread,
// and has none of its messages read.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tuner/service/access/tls.h"

namespace whet {

// Takes the method and the token, which may be empty. It runs on gRPC's threads, so must not block.
using Gate = std::function<absl::Status(std::string_view method, std::string_view token)>;

// Credentials that let a call in only if `gate` accepts it. They use no TLS if `tls` is null.
std::shared_ptr<grpc::ServerCredentials> GatedCredentials(const TlsIdentity* tls, Gate gate);

// The token that the gate was given for this call.
std::string TokenOfCall(const grpc::ServerContextBase& context);

}  // namespace whet
