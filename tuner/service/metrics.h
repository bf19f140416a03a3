// What Prometheus reads at /metrics.
#pragma once

#include <grpcpp/support/server_interceptor.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "proto/whet.pb.h"

namespace whet {

// Safe to call from several threads. No label takes a value that a caller chose.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Counts and times the calls that reach a handler. Must not outlive this object.
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> CallObserver();
  // Counts a call that was refused before it reached a handler.
  void CountCall(std::string_view method, absl::StatusCode code);

  // The calls so far, and `status`, in Prometheus's text format.
  std::string Text(const v1::StatusResponse& status) const;

 private:
  struct Calls;
  class Observer;

  std::unique_ptr<Calls> calls_;
};

}  // namespace whet
