// The handlers of proto/whet.proto and proto/schedules.proto. Each checks the size of its request,
// and passes it to the tuner or to a reader of the database.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "tuner/service/access/tokens.h"
#include "tuner/tuner.h"

namespace whet {

// Each worker that waits for a lease holds one of the daemon's threads.
inline constexpr int kMostWaitingWorkers = 2048;

// These two only read, on connections of their own, so a lookup waits neither for the tuner nor for
// another lookup. Destroy them before the database's writer.
absl::StatusOr<std::unique_ptr<grpc::Service>> MakeRecordsService(const std::string& database);
absl::StatusOr<std::unique_ptr<grpc::Service>> MakeSchedulesService(const std::string& database);

// If there are `tokens`, a watch ends when its token is revoked.
std::unique_ptr<grpc::Service> MakeJobsService(Tuner& tuner, TokenFile* tokens);
std::unique_ptr<grpc::Service> MakeWorkService(Tuner& tuner);

}  // namespace whet
