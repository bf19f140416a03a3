#include "client/cli/session/build_records.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "client/client.h"
#include "compiler/graph/planning/alternatives.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {
namespace {

absl::StatusOr<v1::LookupResponse> AskDatabase(const std::string& path,
                                               const v1::LookupRequest& request) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<RecordClient> client, RecordClient::OpenFile(path));
  return client->Lookup(request);
}

// Unlike a build, a program that is starting does not wait for a daemon to come up.
absl::StatusOr<v1::LookupResponse> AskDaemon(const Store& store, absl::Duration patience,
                                             const v1::LookupRequest& request) {
  const auto stub = v1::Records::NewStub(Dial(store.server, store.credentials));
  v1::LookupResponse response;
  WHET_RETURN_IF_ERROR(
      FromGrpc(stub->Lookup(CallWithin(patience).get(), request, &response), store.server));
  return response;
}

// Maps are otherwise written in an order that differs between processes.
std::string RepeatableBytes(const v1::LookupResponse& records) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream text(&bytes);
    google::protobuf::io::CodedOutputStream stream(&text);
    stream.SetSerializationDeterministic(true);
    records.SerializeToCodedStream(&stream);
  }
  return bytes;
}

}  // namespace

void AddRecordFlags(Command& command, RecordFlags& flags) {
  AddStoreFlags(command, flags.store);
  command.IntegerOption("--patience-ms", flags.patience_ms, 1, 3'600'000, "");
}

absl::StatusOr<StoreAnswer> AskStore(const RecordFlags& flags, const v1::LookupRequest& request) {
  absl::StatusOr<v1::LookupResponse> records = v1::LookupResponse();
  if (!flags.store.server.empty()) {
    WHET_ASSIGN_OR_RETURN(const Store store, ChooseServer(flags.store));
    records = AskDaemon(store, absl::Milliseconds(flags.patience_ms), request);
  } else if (!flags.store.db.empty()) {
    records = AskDatabase(flags.store.db, request);
  }
  if (!records.ok()) return StoreAnswer{.silence = records.status()};
  return StoreAnswer{*std::move(records)};
}

Json AnswerJson(const StoreAnswer& answer) {
  Json json = {{"records", HexDigest(RepeatableBytes(answer.records))}};
  if (answer.silence.ok()) return json;
  json["silence"] = Cat(answer.silence.message());
  json["late"] = absl::IsDeadlineExceeded(answer.silence);
  return json;
}

}  // namespace whet
