// Logs that the daemon's certificate is about to expire, or has. A client is only told that it
// cannot trust the daemon, and the daemon never hears of such a client.
#pragma once

#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace whet {

struct CertificateNews {
  std::string warning;  // Empty if there is nothing to say.
  absl::Time next_look;
};

// Warns daily for the last 30 days, and then hourly.
CertificateNews LookAtCertificate(absl::Time expiry, absl::Time now);

// Looks at once, and then on a thread of its own until it is destroyed.
class CertificateWatch {
 public:
  CertificateWatch(const std::string& path, absl::Time expiry);
  CertificateWatch(const CertificateWatch&) = delete;
  CertificateWatch& operator=(const CertificateWatch&) = delete;
  ~CertificateWatch() { stopping_.Notify(); }

 private:
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace whet
