#include "compiler/schedule/device.h"

#include "absl/strings/ascii.h"

namespace whet {

std::string GpuName(std::string_view device) {
  constexpr std::string_view kVendor = "nvidia-";
  std::string name;
  for (const char c : device) {
    if (absl::ascii_isalnum(c)) {
      name += absl::ascii_tolower(c);
    } else if (!name.empty() && name.back() != '-') {
      name += '-';
    }
  }
  if (name.starts_with(kVendor)) name.erase(0, kVendor.size());
  name = name.substr(0, kLongestGpuName);
  if (name.ends_with('-')) name.pop_back();
  return name.empty() ? "unnamed" : name;
}

}  // namespace whet
