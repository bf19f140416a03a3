// Logs that the daemon's certificate is about to expire, or has. Nothing else would say so: a
// client only learns that it cannot trust the daemon, and its calls never arrive.
#pragma once

#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace whet {

struct CertificateCheck {
  std::string warning;  // Empty if there is nothing to say.
  absl::Time next_check;
};

// Warns daily for the last 30 days, and then hourly.
CertificateCheck CheckCertificate(absl::Time expiry, absl::Time now);

// Checks at once, and then on a thread of its own until it is destroyed.
class CertificateWatch {
 public:
  CertificateWatch(const std::string& path, absl::Time expiry);
  CertificateWatch(const CertificateWatch&) = delete;
  CertificateWatch& operator=(const CertificateWatch&) = delete;
  ~CertificateWatch() { stopping_.Notify(); }

 private:
  absl::Notification stopping_;  // Its waits follow the wall clock, as an expiry does.
  std::jthread thread_;
};

}  // namespace whet
