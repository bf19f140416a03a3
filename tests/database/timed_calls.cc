// Times calls to daemons, for tests/bench/lookups.py. Each line of input is
//
//   ADDRESS Empty|Lookup|Find REQUEST_AS_JSON
//
// and gets a line of output: the microseconds that the call took, and how many records it returned
// that are exactly what it asked for.
#include <google/protobuf/util/json_util.h>

#include <chrono>
#include <iostream>
#include <map>
#include <set>
#include <thread>

#include "proto/health.grpc.pb.h"
#include "proto/rpc.h"
#include "proto/schedules.pb.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"
#include "whet/client.h"

namespace whet {
namespace {

template <typename Message>
Message FromJson(const std::string& json) {
  Message message;
  WHET_CHECK(google::protobuf::util::JsonStringToMessage(json, &message).ok(), json);
  return message;
}

// Prints how long `call` takes, and returns what it does.
template <typename Call>
auto Timed(const Call& call) {
  // Back to back, calls would find the daemon's threads still awake.
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  const auto start = std::chrono::steady_clock::now();
  auto result = call();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::cout << time.count() << ' ';
  return result;
}

// Each call returns its number of hits.
class TimedDaemon {
 public:
  explicit TimedDaemon(const std::string& address)
      : channel_(Dial(address)),
        health_(channel_),
        records_(channel_),
        client_(Client::Connect(address)) {
    AwaitConnection(*channel_, kPatience);
  }

  int64_t Empty() {
    grpc::health::v1::HealthCheckResponse response;
    const grpc::Status status =
        Timed([&] { return health_.Check(CallWithin(kPatience).get(), {}, &response); });
    WHET_CHECK(status.ok(), status.error_message());
    return 0;
  }

  int64_t Lookup(const v1::LookupRequest& request) {
    v1::LookupResponse response;
    const grpc::Status status =
        Timed([&] { return records_.Lookup(CallWithin(kPatience).get(), request, &response); });
    WHET_CHECK(status.ok(), status.error_message());
    std::set<std::string> found;
    for (const v1::Record& record : response.records()) {
      if (record.target() == request.target()) found.insert(record.key());
    }
    return std::ranges::count_if(request.queries(),
                                 [&](const auto& query) { return found.contains(query.key()); });
  }

  int64_t Find(const v1::FindRequest& request) const {
    std::vector<Client::Query> queries;
    for (const v1::FindRequest::Query& query : request.queries()) {
      queries.push_back({.workload = query.workload(), .target = query.target()});
    }
    const Client::Result result = Timed([&] { return client_.Find(queries); });
    WHET_CHECK(result.ok(), result.message);
    return std::ranges::count(result.answers, Client::Match::kExact, &Client::Answer::match);
  }

 private:
  static constexpr absl::Duration kPatience = absl::Minutes(1);

  std::shared_ptr<grpc::Channel> channel_;
  grpc::health::v1::Health::Stub health_;
  v1::Records::Stub records_;
  Client client_;
};

}  // namespace
}  // namespace whet

int main() {
  using whet::FromJson;
  std::map<std::string, whet::TimedDaemon> daemons;
  for (std::string address, method, json; std::getline(std::cin >> address >> method, json);) {
    whet::TimedDaemon& daemon = daemons.try_emplace(address, address).first->second;
    const int64_t hits = method == "Lookup" ? daemon.Lookup(FromJson<whet::v1::LookupRequest>(json))
                         : method == "Find" ? daemon.Find(FromJson<whet::v1::FindRequest>(json))
                                            : daemon.Empty();
    std::cout << hits << '\n';
  }
}
