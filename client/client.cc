#include "client/client.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/keys/key_history.h"
#include "database/reader.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {
namespace {

class FileClient final : public RecordClient {
 public:
  explicit FileClient(DatabaseReader reader) : reader_(std::move(reader)) {}

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request) override {
    return reader_.Lookup(request);
  }

 private:
  DatabaseReader reader_;
};

class DaemonClient final : public RecordClient {
 public:
  DaemonClient(const std::string& address, absl::Duration timeout)
      : address_(address), timeout_(timeout) {
    const std::shared_ptr<grpc::Channel> channel = Dial(address);
    AwaitConnection(*channel, std::min(timeout, kStartingDaemonWait));
    stub_ = v1::Records::NewStub(channel);
  }

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request) override {
    v1::LookupResponse response;
    WHET_RETURN_IF_ERROR(
        FromGrpc(stub_->Lookup(CallWithin(timeout_).get(), request, &response), address_));
    return response;
  }

 private:
  std::string address_;
  absl::Duration timeout_;
  std::unique_ptr<v1::Records::Stub> stub_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordClient>> RecordClient::OpenFile(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(path, StemOfKey));
  return std::make_unique<FileClient>(std::move(reader));
}

absl::StatusOr<std::unique_ptr<RecordClient>> RecordClient::Connect(const std::string& address,
                                                                    absl::Duration timeout) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  return std::make_unique<DaemonClient>(address, timeout);
}

}  // namespace whet
