// A daemon with TLS and a token of each role, and ways to call it that know nothing of its types.
#pragma once

#include <grpcpp/support/sync_stream.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <string>

#include "proto/rpc.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tuner/service/access/tokens.h"
#include "tuner/service/daemon.h"

namespace whet {

// Writes NAME.pem and NAME.key, for 127.0.0.1 alone.
inline void MakeCertificate(const TemporaryFolder& folder, const std::string& name) {
  const std::string command =
      Cat("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=whet "
          "-addext subjectAltName=IP:127.0.0.1 -out '",
          folder / name, ".pem' -keyout '", folder / name, ".key' 2>/dev/null");
  WHET_CHECK(std::system(command.c_str()) == 0, command);
}

// Sends one message to a method of any kind, and gives its first answer.
inline absl::StatusOr<std::string> CallRaw(grpc::Channel& channel, const std::string& method,
                                           const std::string& request = "") {
  const auto context = CallWithin(absl::Minutes(1));
  const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream(
      grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
          &channel, {method.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING}, context.get()));
  grpc::Slice bytes(request);
  stream->WriteLast(grpc::ByteBuffer(&bytes, 1), {});
  grpc::ByteBuffer answer;
  if (!stream->Read(&answer)) {
    WHET_RETURN_IF_ERROR(FromGrpc(stream->Finish(), "the test's address"));
    return "";
  }
  context->TryCancel();
  stream->Finish();
  answer.DumpToSingleSlice(&bytes);
  return std::string(bytes.begin(), bytes.end());
}

class GuardedDaemonTest : public testing::Test {
 protected:
  GuardedDaemonTest() {
    MakeCertificate(folder_, "daemon");
    for (const Role role : {Role::kRead, Role::kSubmit, Role::kWorker, Role::kAdmin}) {
      tokens_[RoleName(role)] = ValueOf(AddToken(options_.tokens, RoleName(role), role));
    }
  }

  void Start() { daemon_ = ValueOf(Daemon::Start(options_)); }
  void StartInClear() {
    options_.tls_certificate = options_.tls_key = "";
    Start();
  }

  std::shared_ptr<grpc::Channel> With(const std::string& token) const {
    return Dial(
        daemon_->address(),
        {.ca_pem = options_.tls_key.empty() ? "" : folder_.Read("daemon.pem"), .token = token});
  }
  std::shared_ptr<grpc::Channel> As(const std::string& role) const {
    return With(tokens_.at(role));
  }

  TemporaryFolder folder_;
  DaemonOptions options_ = {.database = folder_ / "records.db",
                            .address = "127.0.0.1:0",
                            .tls_certificate = folder_ / "daemon.pem",
                            .tls_key = folder_ / "daemon.key",
                            .tokens = folder_ / "tokens"};
  std::map<std::string, std::string> tokens_;  // By the name of the role.
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace whet
