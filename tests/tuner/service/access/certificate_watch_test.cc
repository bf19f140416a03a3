#include "tuner/service/access/certificate_watch.h"

#include <gtest/gtest.h>

namespace whet {
namespace {

TEST(CertificateTest, IsMentionedDailyInItsLastMonthAndAtTheMomentThatItExpires) {
  const absl::Time expiry = absl::UnixEpoch() + absl::Hours(90 * 24);
  std::vector<std::string> warnings;
  for (absl::Time now = absl::UnixEpoch(); now <= expiry;) {
    const CertificateCheck check = CheckCertificate(expiry, now);
    warnings.push_back(check.warning);
    now = check.next_check;
  }
  std::vector<std::string> expected(32, "the certificate expires soon");
  expected.front() = "";
  expected.back() = "the certificate has expired";
  EXPECT_EQ(warnings, expected);
}

}  // namespace
}  // namespace whet
