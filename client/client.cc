#include "client/client.h"

#include "compiler/graph/keys/key_history.h"
#include "database/reader.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {

absl::StatusOr<std::unique_ptr<RecordClient>> RecordClient::OpenFile(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(path, StemOfKey));
  return std::make_unique<RecordClient>(std::bind_front(
      &DatabaseReader::Lookup, std::make_shared<DatabaseReader>(std::move(reader))));
}

absl::StatusOr<std::unique_ptr<RecordClient>> RecordClient::Connect(
    const std::string& address, const Credentials& credentials) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  const std::shared_ptr<grpc::Channel> channel = Dial(address, credentials);
  AwaitConnection(*channel, kStartingDaemonWait);
  return std::make_unique<RecordClient>(
      [channel, address](const v1::LookupRequest& request) -> absl::StatusOr<v1::LookupResponse> {
        const std::unique_ptr<grpc::ClientContext> context = CallWithin(absl::Seconds(15));
        v1::LookupResponse response;
        WHET_RETURN_IF_ERROR(FromGrpc(
            v1::Records::NewStub(channel)->Lookup(context.get(), request, &response), address));
        return response;
      });
}

}  // namespace whet
