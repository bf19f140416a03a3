// The kinds of database failure that callers tell apart.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "proto/status.h"

namespace whet {

inline constexpr char kDamagePayload[] = "whet.damage";

// The file is a Whet database, but corrupt. This is bad input, as is a file that never was one.
inline absl::Status Damaged(const std::string& path, std::string_view how) {
  absl::Status status = BadInput(path, " is damaged: ", how);
  status.SetPayload(kDamagePayload, absl::Cord());
  return status;
}

inline bool IsDamage(const absl::Status& status) {
  return status.GetPayload(kDamagePayload).has_value();
}

// Whether a failed write may succeed later: the disk is full, faulty or read-only, or another
// program has locked the file.
inline bool IsTransient(const absl::Status& failure) {
  return absl::IsResourceExhausted(failure) || absl::IsAborted(failure) ||
         absl::IsPermissionDenied(failure);
}

// Whether `errno` says that a disk, a quota or the limit on a file's size is used up.
inline bool IsNoSpace(int error) { return error == ENOSPC || error == EDQUOT || error == EFBIG; }

}  // namespace whet
