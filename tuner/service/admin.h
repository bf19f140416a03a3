// The service of proto/admin.proto.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "tuner/service/access/call_quotas.h"
#include "tuner/tuner.h"

namespace whet {

// `database` is the file that `tuner` writes, and `tuner` must outlive the result. Imports are
// staged in the folder DATABASE-scratch, and exports in DATABASE-ROLE-export, by the role of their
// caller.
std::unique_ptr<grpc::Service> MakeAdminService(Tuner& tuner, const std::string& database,
                                                CallQuotas::RoleOfCall role_of);

}  // namespace whet
