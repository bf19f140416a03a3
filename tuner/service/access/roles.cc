#include "tuner/service/access/roles.h"

#include <algorithm>
#include <array>

#include "proto/status.h"

namespace whet {
namespace {

constexpr std::array<std::string_view, kRoleCount> kRoleNames = {"read", "submit", "worker",
                                                                 "admin"};

struct MethodRule {
  std::string_view method;
  Role needed;
  CallKind kind = CallKind::kOther;
};
constexpr auto kMethodRules = std::to_array<MethodRule>({
    {"/grpc.health.v1.Health/Watch", Role::kRead, CallKind::kWatch},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Role::kRead,
     CallKind::kWatch},
    {"/whet.v1.Records/Lookup", Role::kRead, CallKind::kQuery},
    {"/whet.v1.Schedules/Find", Role::kRead, CallKind::kQuery},
    {"/whet.v1.Jobs/GetStatus", Role::kRead, CallKind::kQuery},
    {"/whet.v1.Jobs/WatchJob", Role::kRead, CallKind::kWatch},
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
  const auto* found = std::ranges::find(kMethodRules, method, &MethodRule::method);
  return found == kMethodRules.end() ? std::nullopt : std::optional(found->needed);
}

CallKind KindOfMethod(std::string_view method) {
  const auto* found = std::ranges::find(kMethodRules, method, &MethodRule::method);
  return found == kMethodRules.end() ? CallKind::kOther : found->kind;
}

}  // namespace whet
