// Fetches the records behind a build, from a file or a daemon. Internal: other programs use
// client/include/whet/client.h.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/credentials.h"
#include "proto/whet.pb.h"

namespace whet {

// For one thread at a time.
class RecordClient {
 public:
  using Call = std::function<absl::StatusOr<v1::LookupResponse>(const v1::LookupRequest&)>;

  // Never creates or changes the file. One that does not exist holds no records.
  static absl::StatusOr<std::unique_ptr<RecordClient>> OpenFile(const std::string& path);
  // Each lookup is one round trip, and fails if it takes longer than 15 seconds.
  static absl::StatusOr<std::unique_ptr<RecordClient>> Connect(const std::string& address,
                                                               const Credentials& credentials = {});

  explicit RecordClient(Call lookup) : lookup_(std::move(lookup)) {}

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request) {
    return lookup_(request);
  }

 private:
  Call lookup_;
};

}  // namespace whet
