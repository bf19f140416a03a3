// Tells a Whet database that is broken from a file that never was one. Both are
// bad input.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "proto/status.h"

namespace whet {

inline constexpr char kDamagePayload[] = "whet.damage";

inline absl::Status Damaged(const std::string& path, std::string_view how) {
  absl::Status status = BadInput(path, " is damaged: ", how);
  status.SetPayload(kDamagePayload, absl::Cord());
  return status;
}

inline bool IsDamage(const absl::Status& status) {
  return status.GetPayload(kDamagePayload).has_value();
}

}  // namespace whet
