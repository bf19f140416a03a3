// gRPC's health protocol. gRPC's own service reads a request of any size from a caller without a
// token; this one answers Check without reading the request at all.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "proto/health.grpc.pb.h"
#include "tuner/steady_clock.h"

namespace whet {

// Register both this and `checker()`.
class HealthService final
    : public grpc::health::v1::Health::WithGenericMethod_Check<grpc::health::v1::Health::Service> {
 public:
  grpc::CallbackGenericService& checker() { return checker_; }

  bool serving() const { return !AwaitStop(absl::InfinitePast()); }
  void StopServing();  // This cannot be undone.
  // Returns whether StopServing was called. May wait for that until `deadline`, by SteadyNow.
  bool AwaitStop(absl::Time deadline) const;

  grpc::Status Watch(grpc::ServerContext* context,
                     const grpc::health::v1::HealthCheckRequest* request,
                     grpc::ServerWriter<grpc::health::v1::HealthCheckResponse>* writer) override;

 private:
  class Checker final : public grpc::CallbackGenericService {
   public:
    explicit Checker(const HealthService& health) : health_(health) {}
    grpc::ServerGenericBidiReactor* CreateReactor(
        grpc::GenericCallbackServerContext* context) override;

   private:
    const HealthService& health_;
  };

  mutable absl::Mutex mutex_;  // No other mutex is taken under it.
  mutable SteadyCondVar stopped_changed_;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  Checker checker_{*this};
};

}  // namespace whet
