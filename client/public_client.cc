#include <algorithm>
#include <functional>
#include <utility>

#include "client/include/whet/client.h"
#include "compiler/graph/keys/key_history.h"
#include "compiler/schedule/target.h"
#include "database/planning/find_schedules.h"
#include "database/reader_pool.h"
#include "proto/rpc.h"
#include "proto/schedules.grpc.pb.h"
#include "proto/status.h"

namespace whet {
namespace {

using FindCall =
    std::function<absl::StatusOr<v1::FindResponse>(const v1::FindRequest&, absl::Duration)>;

absl::StatusOr<FindCall> CallFile(const std::string& path) {
  WHET_RETURN_IF_ERROR(OpenExisting(path).status());
  WHET_ASSIGN_OR_RETURN(const std::shared_ptr<ReaderPool> readers,
                        ReaderPool::Open(path, StemOfKey));
  return [readers, path](const v1::FindRequest& request, absl::Duration timeout) {
    const auto start = std::chrono::steady_clock::now();
    return FindSchedules(
        request, [&](const v1::LookupRequest& lookup) -> absl::StatusOr<v1::LookupResponse> {
          if (absl::FromChrono(std::chrono::steady_clock::now() - start) >= timeout) {
            return absl::DeadlineExceededError(Cat("the lookup in ", path, " ran out of time"));
          }
          return readers->Lookup(lookup);
        });
  };
}

absl::StatusOr<FindCall> CallDaemon(const std::string& address, const Client::Access& access) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  Credentials credentials = {.ca_pem = access.ca_pem, .token = access.token};
  if (access.ca_pem.empty() && access.token.empty()) {
    WHET_ASSIGN_OR_RETURN(credentials, ReadCredentials(CredentialSourcesFromEnvironment()));
  }
  const std::shared_ptr<grpc::Channel> channel = Dial(address, credentials);
  const std::shared_ptr<v1::Schedules::Stub> stub = v1::Schedules::NewStub(channel);
  return [channel, stub, address](const v1::FindRequest& request,
                                  absl::Duration timeout) -> absl::StatusOr<v1::FindResponse> {
    const std::unique_ptr<grpc::ClientContext> context = CallWithin(timeout);
    if (channel->GetState(true) != GRPC_CHANNEL_READY) {
      AwaitConnection(*channel, std::min(timeout / 2, kStartingDaemonWait));
    }
    v1::FindResponse response;
    WHET_RETURN_IF_ERROR(FromGrpc(stub->Find(context.get(), request, &response), address));
    return response;
  };
}

v1::FindRequest RequestOf(const std::vector<Client::Query>& queries) {
  v1::FindRequest request;
  for (const Client::Query& query : queries) {
    v1::FindRequest::Query& sent = *request.add_queries();
    sent.set_workload(query.workload);
    sent.mutable_sizes()->insert(query.sizes.begin(), query.sizes.end());
    sent.set_target(query.target == "host" ? HostTarget().ToString() : query.target);
    sent.set_threads(query.threads);
  }
  return request;
}

Client::Answer AnswerOf(const v1::Answer& found) {
  Client::Answer answer = {.query = found.query(),
                           .key = found.key(),
                           .label = found.label(),
                           .sizes = {found.sizes().begin(), found.sizes().end()},
                           .target = found.target(),
                           .difference = found.difference(),
                           .schedule = found.schedule(),
                           .weight_layout = found.weight_layout()};
  if (!found.has_record()) return answer;
  const v1::Record& record = found.record();
  const bool exact = found.match() == v1::Answer::EXACT;
  answer.match = exact ? Client::Match::kExact : Client::Match::kNear;
  answer.best_us = exact ? record.cost_us() : 0;
  answer.record = {.key = record.key(),
                   .sizes = {record.sizes().begin(), record.sizes().end()},
                   .target = record.target(),
                   .best_us = record.cost_us(),
                   .default_us = record.default_cost_us(),
                   .machine = record.machine(),
                   .measured = absl::ToChronoTime(absl::FromUnixMillis(record.measured_unix_ms())),
                   .trial = record.trial(),
                   .stale = found.stale()};
  return answer;
}

Client::Error ErrorOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kOutOfRange:
      return Client::Error::kBadInput;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kResourceExhausted:
      return Client::Error::kUnavailable;
    case absl::StatusCode::kDeadlineExceeded:
      return Client::Error::kTimedOut;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return Client::Error::kRefused;
    default:
      return Client::Error::kOther;
  }
}

}  // namespace

struct Client::Source {
  absl::StatusOr<FindCall> find;
};

Client::Client(Source source) : source_(std::make_shared<const Source>(std::move(source))) {}

Client Client::OpenFile(const std::string& path) { return Client(Source{CallFile(path)}); }

Client Client::Connect(const std::string& address, const Access& access) {
  return Client(Source{CallDaemon(address, access)});
}

Client::Result Client::Find(const std::vector<Query>& queries,
                            std::chrono::milliseconds timeout) const {
  const absl::StatusOr<FindCall>& find = source_->find;
  const absl::StatusOr<v1::FindResponse> response =
      find.ok() ? (*find)(RequestOf(queries), absl::FromChrono(timeout)) : find.status();
  if (!response.ok()) {
    return {ErrorOf(response.status().code()), std::string(response.status().message())};
  }
  Result result;
  for (const v1::Answer& answer : response->answers()) result.answers.push_back(AnswerOf(answer));
  return result;
}

}  // namespace whet
