// The services that only read. They have connections of their own to the file, so that a lookup
// waits neither for the tuner nor for another lookup.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace whet {

// Destroy them before the database's writer.
absl::StatusOr<std::unique_ptr<grpc::Service>> MakeRecordsService(const std::string& database);
absl::StatusOr<std::unique_ptr<grpc::Service>> MakeSchedulesService(const std::string& database);

}  // namespace whet
