#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/credentials.h"
#include "proto/whet.grpc.pb.h"

namespace whet {

// A worker's calls to its daemon, which are retried through outages. Use it from one thread.
class DaemonLink {
 public:
  // The daemon must answer within `first_contact` of now. After that it is waited for without
  // limit.
  DaemonLink(std::string server, const Credentials& credentials, absl::Duration first_contact);

  // Fails with Cancelled once `stop` is requested, with Unavailable if there is no first contact,
  // and otherwise only if the daemon will never take this worker, as for its token or its version.
  absl::StatusOr<v1::LeaseResponse> TakeLease(const v1::LeaseRequest& request,
                                              const std::stop_token& stop);

  // Whether the lease may still be wanted. A daemon that is out of reach now may well be back in
  // time for the results.
  bool Renew(uint64_t lease, const std::stop_token& stop);

  // Repeats the results until the daemon answers, and says whether it has taken them. Once `hurry`
  // is requested it tries for only a moment more, and once `stop` is, no more.
  absl::StatusOr<bool> Report(const v1::Results& results, const std::stop_token& hurry,
                              const std::stop_token& stop);

  // Frees the worker's lease and takes it off the daemon's list, if the daemon answers at once.
  void SayGoodbye(const v1::Worker& worker);

 private:
  template <typename Method, typename Request, typename Response>
  absl::Status Call(Method method, const Request& request, Response& response, absl::Duration limit,
                    const std::stop_token& stop);
  void NoteAnswer();
  void AwaitDaemon(const absl::Status& failure, const std::stop_token& stop);

  std::string server_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Work::Stub> stub_;
  absl::Time first_contact_by_;
  bool contacted_ = false;
  bool lost_ = false;
};

// Sleeps. Returns false if `stop` cut that short.
bool Pause(absl::Duration duration, const std::stop_token& stop);

}  // namespace whet
