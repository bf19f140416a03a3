#pragma once

#include "proto/status.h"

namespace whet::importer {

// The nodes might run, but Whet cannot compile them. BadInput says instead that they can never run,
// which rules out the arm of a branch that they are in. Both are BadInput once the import has
// ended.
template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::UnimplementedError(Cat(parts...));
}

}  // namespace whet::importer
