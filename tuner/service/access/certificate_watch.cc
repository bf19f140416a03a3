#include "tuner/service/access/certificate_watch.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "proto/log.h"

namespace whet {
namespace {

constexpr absl::Duration kNoticePeriod = absl::Hours(30 * 24);
constexpr absl::Duration kBetweenNotices = absl::Hours(24);
constexpr absl::Duration kBetweenAlarms = absl::Hours(1);

}  // namespace

CertificateCheck CheckCertificate(absl::Time expiry, absl::Time now) {
  if (now >= expiry) return {"the certificate has expired", now + kBetweenAlarms};
  if (now < expiry - kNoticePeriod) return {"", expiry - kNoticePeriod};
  return {"the certificate expires soon", std::min(now + kBetweenNotices, expiry)};
}

CertificateWatch::CertificateWatch(const std::string& path, absl::Time expiry) {
  const auto check = [path, expiry] {
    const CertificateCheck result = CheckCertificate(expiry, absl::Now());
    if (!result.warning.empty()) {
      LogWarning(result.warning, {{"file", path},
                                  {"expires", absl::FormatTime(expiry, absl::UTCTimeZone())},
                                  {"remedy", "renew it, and restart the daemon"}});
    }
    return result.next_check;
  };
  thread_ = std::jthread([this, check, next = check()]() mutable {
    while (!stopping_.WaitForNotificationWithDeadline(next)) next = check();
  });
}

}  // namespace whet
