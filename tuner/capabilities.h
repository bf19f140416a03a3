#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/schedule/target.h"
#include "proto/whet.pb.h"

namespace whet {

// What a worker has, or what a job needs.
struct Capabilities {
  Target target;  // A worker's threads are its cores.
  std::vector<std::string> libraries;

  // A record for one CPU is timed on that CPU, and one for a generic target on any that can run it.
  bool Covers(const Capabilities& needs) const;
  // Follows "a worker with". Equal texts mean equal capabilities.
  std::string ToString() const;

  friend bool operator==(const Capabilities&, const Capabilities&) = default;
};

absl::StatusOr<Capabilities> NeedsOf(const v1::Job& job);

}  // namespace whet
