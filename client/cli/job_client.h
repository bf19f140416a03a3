// The Jobs service, as the command line uses it.
#pragma once

#include <grpcpp/channel.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/whet.grpc.pb.h"

namespace whet {

// Reads the value of a flag such as --time. A number without a unit means seconds.
absl::StatusOr<absl::Duration> ParseJobTime(const std::string& flag, const std::string& text);

// If the daemon is there when the client is made, Submit, Watch and Insist outlast its restart or
// a cut connection, for some minutes. They fail with Cancelled once `stop` is requested.
class JobClient {
 public:
  explicit JobClient(std::string address);

  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const std::stop_token& stop = {}) const;
  absl::StatusOr<v1::JobList> Cancel(const v1::JobFilter& filter) const;
  absl::StatusOr<v1::Job> Withdraw(int64_t id) const;
  absl::StatusOr<v1::StatusResponse> GetStatus() const;

  // Shows progress on standard error until the job ends, and returns it as it ended.
  absl::StatusOr<v1::Job> Watch(int64_t id, const std::stop_token& stop = {}) const;

  // Repeats `call`, which asks something of the same daemon, while that is out of reach.
  absl::Status Insist(const std::function<absl::Status()>& call,
                      const std::stop_token& stop = {}) const;

 private:
  // After a call has failed with `status`: pauses and returns OK if it is worth another try.
  absl::Status AwaitReturn(const absl::Status& status, absl::Time last_contact,
                           const std::stop_token& stop) const;

  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Jobs::Stub> stub_;
  bool reached_;
};

}  // namespace whet
