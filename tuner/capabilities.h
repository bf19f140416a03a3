#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/schedule/target.h"
#include "proto/whet.pb.h"

namespace whet {

// What a worker has, or what a job needs.
struct Capabilities {
  Target target;  // A worker's threads are its cores, and its GPU is the one that it times on.
  std::vector<std::string> libraries;

  // Whether a worker with these can measure a job with `needs`. A target that names a CPU model
  // must be timed on that model; a generic one, on any CPU that can run it. So too with a GPU.
  bool Covers(const Capabilities& needs) const;
  // A phrase that completes "a worker with". Equal texts mean equal capabilities.
  std::string ToString() const;

  friend bool operator==(const Capabilities&, const Capabilities&) = default;
};

absl::StatusOr<Capabilities> NeedsOf(const v1::Job& job);

}  // namespace whet
