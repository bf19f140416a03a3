// The Jobs and Work services of proto/whet.proto.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "tuner/service/tokens.h"
#include "tuner/tuner.h"

namespace whet {

// Each call that waits holds a thread. Watchers have a share of their own, so that they cannot keep
// workers out.
inline constexpr int kMostWatchers = 256;
inline constexpr int kMostWaitingWorkers = 2048;

// If there are `tokens`, a watch ends when its token is revoked.
std::unique_ptr<grpc::Service> MakeJobsService(Tuner& tuner, TokenFile* tokens);
std::unique_ptr<grpc::Service> MakeWorkService(Tuner& tuner);

}  // namespace whet
