// The service of proto/admin.proto.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "tuner/tuner.h"

namespace whet {

// `database` is the file that `tuner` writes, and `tuner` must outlive the result. Files on their
// way in are kept in the folder DATABASE-scratch, and those on their way out in DATABASE-export.
std::unique_ptr<grpc::Service> MakeAdminService(Tuner& tuner, const std::string& database);

// Queues jobs to time the rivals that imports have left. For when a daemon starts.
absl::Status SubmitContests(Tuner& tuner);

}  // namespace whet
