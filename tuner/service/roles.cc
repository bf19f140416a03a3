#include "tuner/service/roles.h"

#include <algorithm>
#include <array>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

constexpr std::array<std::string_view, 4> kRoleNames = {"read", "submit", "worker", "admin"};

using MethodRole = std::pair<std::string_view, Role>;
constexpr auto kMethodRoles = std::to_array<MethodRole>({
    {"/grpc.health.v1.Health/Watch", Role::kRead},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Role::kRead},
    {"/whet.v1.Records/Lookup", Role::kRead},
    {"/whet.v1.Schedules/Find", Role::kRead},
    {"/whet.v1.Jobs/GetStatus", Role::kRead},
    {"/whet.v1.Jobs/WatchJob", Role::kRead},
    {"/whet.v1.Jobs/SubmitJob", Role::kSubmit},
    {"/whet.v1.Jobs/CancelJob", Role::kSubmit},
    {"/whet.v1.Jobs/CancelJobs", Role::kSubmit},
    {"/whet.v1.Jobs/WithdrawJob", Role::kSubmit},
    {"/whet.v1.Work/TakeLease", Role::kWorker},
    {"/whet.v1.Work/RenewLease", Role::kWorker},
    {"/whet.v1.Work/ReportResults", Role::kWorker},
    {"/whet.v1.Admin/Export", Role::kRead},
    {"/whet.v1.Admin/Dump", Role::kRead},
    {"/whet.v1.Admin/Import", Role::kAdmin},
    {"/whet.v1.Admin/Check", Role::kAdmin},
    {"/whet.v1.Admin/Prune", Role::kAdmin},
});

}  // namespace

std::string RoleName(Role role) { return std::string(kRoleNames[static_cast<size_t>(role)]); }

absl::StatusOr<Role> ParseRole(std::string_view name) {
  const auto* found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end()) return BadInput("a role is read, submit, worker or admin");
  return static_cast<Role>(found - kRoleNames.begin());
}

bool Includes(Role held, Role needed) {
  return held == needed || held == Role::kAdmin || (held == Role::kSubmit && needed == Role::kRead);
}

std::optional<Role> RoleNeeded(std::string_view method) {
  const auto* found = std::ranges::find(kMethodRoles, method, &MethodRole::first);
  return found == kMethodRoles.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace whet
