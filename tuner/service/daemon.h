// The services of proto/, and the HTTP port, on one database.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/whet.pb.h"

namespace whet {

struct Alternatives;

// The longest message that a daemon accepts, unless it is private.
inline constexpr int kMaxRequestBytes = 16 << 20;

struct DaemonOptions {
  std::string database;
  std::string address;  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  // The daemon is part of one `tune`: its jobs end with it, and it tells nobody its address.
  bool is_private = false;
  std::string http_address;  // HOST:PORT, or empty for none.

  // These three are paths, and protect both ports. An address other than loopback needs all of
  // them, or `insecure`.
  std::string tls_certificate;
  std::string tls_key;
  std::string tokens;
  bool insecure = false;

  absl::Duration lease_expiry = absl::Seconds(10);
  // A job expires when no worker that could take it has been there for this long.
  absl::Duration stranded_expiry = absl::Hours(72);
};

// Serves on threads of its own until it is destroyed, which waits for the calls in progress.
class Daemon {
 public:
  // Fails with AlreadyExists while the database has another writer. The options and the addresses
  // are checked first, so a daemon that is refused for them creates no database.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const DaemonOptions& options);
  virtual ~Daemon() = default;

  virtual const std::string& address() const = 0;
  virtual std::string http_address() const = 0;  // Empty if there is none.

  // As Jobs.SubmitJob, for a caller in this process that has found the job's alternatives.
  virtual absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const Alternatives& found) = 0;

  // Fails health checks and grants no more leases. Returns when the outstanding leases have been
  // reported, or after `limit`.
  virtual void Drain(absl::Duration limit) = 0;
};

}  // namespace whet
