// Fetches the records behind a build, from a file or a daemon. Internal: other programs use
// client/include/whet/client.h.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/whet.pb.h"

namespace whet {

// For one thread at a time.
class RecordClient {
 public:
  // Never creates or changes the file. One that does not exist holds no records.
  static absl::StatusOr<std::unique_ptr<RecordClient>> OpenFile(const std::string& path);
  // Each lookup is one round trip, and fails if it takes longer than `timeout`.
  static absl::StatusOr<std::unique_ptr<RecordClient>> Connect(
      const std::string& address, absl::Duration timeout = absl::Seconds(15));

  virtual ~RecordClient() = default;

  virtual absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request) = 0;
};

}  // namespace whet
