// The Jobs and Work services of proto/whet.proto.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "tuner/service/access/tokens.h"
#include "tuner/tuner.h"

namespace whet {

// Each holds a thread.
inline constexpr int kMostWaitingWorkers = 2048;

// If there are `tokens`, a watch ends when its token is revoked.
std::unique_ptr<grpc::Service> MakeJobsService(Tuner& tuner, TokenFile* tokens);
std::unique_ptr<grpc::Service> MakeWorkService(Tuner& tuner);

}  // namespace whet
