#include "tuner/service/health.h"

#include "tuner/service/access/roles.h"

namespace whet {
namespace {

using grpc::health::v1::HealthCheckResponse;

HealthCheckResponse HealthOf(bool serving) {
  HealthCheckResponse response;
  response.set_status(serving ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING);
  return response;
}

class HealthAnswer final : public grpc::ServerGenericBidiReactor {
 public:
  explicit HealthAnswer(bool serving) {
    const grpc::Slice bytes(HealthOf(serving).SerializeAsString());
    answer_ = grpc::ByteBuffer(&bytes, 1);
    StartWriteAndFinish(&answer_, {}, grpc::Status::OK);
  }
  void OnDone() override { delete this; }

 private:
  grpc::ByteBuffer answer_;
};

}  // namespace

grpc::ServerGenericBidiReactor* HealthService::Checker::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  if (context->method() == kHealthCheckMethod) return new HealthAnswer(health_.serving());
  return CallbackGenericService::CreateReactor(context);  // Answers Unimplemented.
}

void HealthService::StopServing() {
  const absl::MutexLock lock(&mutex_);
  stopped_ = true;
  stopped_changed_.SignalAll();
}

bool HealthService::AwaitStop(absl::Time deadline) const {
  const absl::MutexLock lock(&mutex_);
  if (!stopped_ && SteadyNow() < deadline) stopped_changed_.WaitUntil(mutex_, deadline);
  return stopped_;
}

grpc::Status HealthService::Watch(grpc::ServerContext* context,
                                  const grpc::health::v1::HealthCheckRequest* /*request*/,
                                  grpc::ServerWriter<HealthCheckResponse>* writer) {
  if (serving()) writer->Write(HealthOf(true));
  while (!AwaitStop(SteadyNow() + absl::Seconds(1))) {
    if (context->IsCancelled()) return grpc::Status::CANCELLED;
  }
  writer->Write(HealthOf(false));
  return grpc::Status::OK;
}

}  // namespace whet
