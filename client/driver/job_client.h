// The Jobs service, as a client uses it.
#pragma once

#include <grpcpp/channel.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/driver/observer.h"
#include "client/driver/store.h"
#include "proto/whet.grpc.pb.h"

namespace whet {

// If the daemon is there when the client is made, Submit, Watch and Retry survive its restart or
// a cut connection, for some minutes. They fail with Cancelled once `stop` is requested.
class JobClient {
 public:
  // REQUIRES: `daemon.server` is set.
  explicit JobClient(const Store& daemon, Observer observer = {});

  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::JobList> Cancel(const v1::JobFilter& filter) const;
  // A job that is cancelled by this may first hold its finals.
  absl::StatusOr<v1::Job> Withdraw(int64_t id) const;
  absl::StatusOr<v1::StatusResponse> GetStatus() const;
  // The job as it is now.
  absl::StatusOr<v1::Job> Peek(int64_t id) const;

  // Reports progress to the observer until the job ends, and returns it as it ended.
  absl::StatusOr<v1::Job> Watch(int64_t id, const std::stop_token& stop = {}) const;

  // Repeats `call`, which asks something of the same daemon, while that is out of reach.
  absl::Status Retry(const std::function<absl::Status()>& call,
                     const std::stop_token& stop = {}) const;

 private:
  // After a call has failed with `status`: pauses and returns OK if it is worth another try.
  absl::Status PauseBeforeRetry(const absl::Status& status, absl::Time last_contact,
                                const std::stop_token& stop) const;

  std::string address_;
  Observer observer_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Jobs::Stub> stub_;
  bool reached_;
};

}  // namespace whet
