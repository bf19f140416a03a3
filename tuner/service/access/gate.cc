#include "tuner/service/access/gate.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#include <span>
#include <string>
#include <utility>

#include "proto/status.h"
#include "tuner/service/access/tokens.h"

namespace whet {
namespace {

std::string_view SliceText(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

void AskGate(void* gate, grpc_auth_context* /*connection*/, const grpc_metadata* headers,
             size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  std::string_view method;
  std::string token;
  for (const grpc_metadata& header : std::span(headers, count)) {
    if (SliceText(header.key) == ":path") method = SliceText(header.value);
    if (SliceText(header.key) == "authorization") token = TokenInHeader(SliceText(header.value));
  }
  const absl::Status verdict = (*static_cast<Gate*>(gate))(method, token);
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(verdict.code()),
       std::string(verdict.message()).c_str());
}

// This uses gRPC's C interface, because in C++ only TLS credentials take a metadata processor.
class GatedPort final : public grpc::ServerCredentials {
 public:
  GatedPort(const TlsIdentity* tls, Gate gate) {
    if (tls == nullptr) {
      credentials_ = grpc_insecure_server_credentials_create();
    } else {
      grpc_ssl_pem_key_cert_pair pair = {tls->key_pem.c_str(), tls->chain_pem.c_str()};
      credentials_ = grpc_ssl_server_credentials_create_ex(
          nullptr, &pair, 1, GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, nullptr);
    }
    grpc_server_credentials_set_auth_metadata_processor(
        credentials_, {.process = AskGate,
                       .destroy = [](void* state) { delete static_cast<Gate*>(state); },
                       .state = new Gate(std::move(gate))});
  }
  GatedPort(const GatedPort&) = delete;
  GatedPort& operator=(const GatedPort&) = delete;
  ~GatedPort() override { grpc_server_credentials_release(credentials_); }

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {
    WHET_CHECK(false, "the gate cannot be replaced");
  }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), credentials_);
  }

  grpc_server_credentials* credentials_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> GatedCredentials(const TlsIdentity* tls, Gate gate) {
  return std::make_shared<GatedPort>(tls, std::move(gate));
}

std::string TokenOfCall(const grpc::ServerContextBase& context) {
  std::string token;
  for (const auto& [name, value] : context.client_metadata()) {
    if (name == "authorization") token = TokenInHeader({value.data(), value.size()});
  }
  return token;
}

}  // namespace whet
