// Who may call what.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace whet {

enum class Role : uint8_t { kRead, kSubmit, kWorker, kAdmin };
inline constexpr size_t kRoleCount = 4;

std::string RoleName(Role role);
absl::StatusOr<Role> ParseRole(std::string_view name);

// Submit includes read, and admin includes all. A worker can only work.
bool Includes(Role held, Role needed);

// The one method that needs no token.
inline constexpr std::string_view kHealthCheckMethod = "/grpc.health.v1.Health/Check";

// `method` is as "/whet.v1.Jobs/SubmitJob". A method without a role is refused to every token.
std::optional<Role> RoleNeeded(std::string_view method);

enum class CallKind : uint8_t {
  kQuery,  // A lookup, or a request for status.
  kWatch,  // A stream that stays open for as long as its caller likes.
  kOther,  // It needs more than the role read, or has a limit of its own.
};

CallKind KindOfMethod(std::string_view method);

}  // namespace whet
