// The Jobs service, as the command line uses it.
#pragma once

#include <grpcpp/channel.h>

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "proto/whet.grpc.pb.h"

namespace whet {

class JobClient {
 public:
  explicit JobClient(std::string address);

  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec) const;
  absl::StatusOr<v1::Job> Cancel(int64_t id) const;
  absl::StatusOr<v1::StatusResponse> GetStatus() const;

  // Shows progress on standard error until the job ends, and returns it as it ended. Waits for a
  // while for a daemon that goes away. Fails with Cancelled once `stop` is requested.
  absl::StatusOr<v1::Job> Watch(int64_t id, const std::stop_token& stop = {}) const;

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Jobs::Stub> stub_;
};

}  // namespace whet
