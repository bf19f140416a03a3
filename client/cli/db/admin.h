// What `whet db` does, to a file or at a daemon.
#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "client/driver/store.h"
#include "proto/admin.pb.h"

namespace whet {

// The calls mirror those in proto/admin.proto.
class DatabaseAdmin {
 public:
  // A file is read where it is, whoever writes it. To be changed, a file that a daemon serves is
  // reached through that daemon.
  static std::unique_ptr<DatabaseAdmin> ForReading(const Store& store);
  static absl::StatusOr<std::unique_ptr<DatabaseAdmin>> ForWriting(const Store& store);

  virtual ~DatabaseAdmin() = default;

  // `path` must be an empty file.
  virtual absl::Status Export(const v1::ExportRequest& request, const std::string& path) = 0;
  virtual absl::Status Dump(std::ostream& out) = 0;
  virtual absl::StatusOr<v1::ImportResponse> Import(const std::string& path) = 0;
  virtual absl::StatusOr<v1::CheckResponse> Check() = 0;
  virtual absl::StatusOr<v1::PruneResponse> Prune(const v1::PruneRequest& request) = 0;
};

}  // namespace whet
