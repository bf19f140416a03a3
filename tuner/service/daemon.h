// The services of proto/whet.proto, on one database.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace whet {

struct DaemonOptions {
  std::string database;
  std::string address;  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  // The daemon is part of one `tune`: its jobs end with it, and it tells nobody its address.
  bool is_private = false;
  // Told of jobs and workers as they come and go, from any thread.
  std::function<void(const std::string&)> log = [](const std::string&) {};
};

// Serves on threads of its own until it is destroyed, which waits for the calls in progress.
class Daemon {
 public:
  // Fails with AlreadyExists while the database has another writer.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const DaemonOptions& options);
  virtual ~Daemon() = default;

  virtual const std::string& address() const = 0;
};

}  // namespace whet
