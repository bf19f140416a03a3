// Who may call what.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace whet {

enum class Role : uint8_t { kRead, kSubmit, kWorker, kAdmin };

std::string RoleName(Role role);
absl::StatusOr<Role> ParseRole(std::string_view name);

// Submit includes read, and admin includes all. A worker can only work.
bool Includes(Role held, Role needed);

// The one method that needs no token.
inline constexpr std::string_view kHealthCheckMethod = "/grpc.health.v1.Health/Check";

// `method` is as "/whet.v1.Jobs/SubmitJob". A method without a role is refused to every token.
std::optional<Role> RoleNeeded(std::string_view method);

}  // namespace whet
