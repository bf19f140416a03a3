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
#include "proto/schedules.grpc.pb.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {
namespace {

int Hits(const grpc::health::v1::HealthCheckRequest& /*request*/,
         const grpc::health::v1::HealthCheckResponse& /*response*/) {
  return 0;
}

int Hits(const v1::LookupRequest& request, const v1::LookupResponse& response) {
  std::set<std::string> found;
  for (const v1::Record& record : response.records()) {
    if (record.target() == request.target()) found.insert(record.key());
  }
  return static_cast<int>(std::ranges::count_if(
      request.queries(), [&](const auto& query) { return found.contains(query.key()); }));
}

int Hits(const v1::FindRequest& /*request*/, const v1::FindResponse& response) {
  return static_cast<int>(
      std::ranges::count(response.answers(), v1::Answer::EXACT, &v1::Answer::match));
}

template <typename Stub, typename Request, typename Response>
void TimeCall(Stub& stub,
              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
              const std::string& json) {
  Request request;
  Response response;
  WHET_CHECK(google::protobuf::util::JsonStringToMessage(json, &request).ok(), json);
  // Back to back, calls would find the daemon's threads still awake.
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  const auto start = std::chrono::steady_clock::now();
  const grpc::Status status =
      (stub.*method)(CallWithin(absl::Minutes(1)).get(), request, &response);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  WHET_CHECK(status.ok(), status.error_message());
  std::cout << time.count() << ' ' << Hits(request, response) << '\n';
}

struct Stubs {
  explicit Stubs(const std::string& address)
      : channel(Dial(address)), health(channel), records(channel), schedules(channel) {
    AwaitConnection(*channel, absl::Minutes(1));
  }

  std::shared_ptr<grpc::Channel> channel;
  grpc::health::v1::Health::Stub health;
  v1::Records::Stub records;
  v1::Schedules::Stub schedules;
};

}  // namespace
}  // namespace whet

int main() {
  std::map<std::string, whet::Stubs> daemons;
  for (std::string address, method, json; std::getline(std::cin >> address >> method, json);) {
    whet::Stubs& stubs = daemons.try_emplace(address, address).first->second;
    if (method == "Lookup") {
      whet::TimeCall(stubs.records, &whet::v1::Records::Stub::Lookup, json);
    } else if (method == "Find") {
      whet::TimeCall(stubs.schedules, &whet::v1::Schedules::Stub::Find, json);
    } else {
      whet::TimeCall(stubs.health, &grpc::health::v1::Health::Stub::Check, json);
    }
  }
}
