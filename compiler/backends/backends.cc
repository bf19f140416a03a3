#include "compiler/backends/backends.h"

#include <array>

namespace whet {

std::span<const std::string_view> LibraryBackends() {
  static constexpr std::array<std::string_view, 2> kNames = {"dnnl", "blas"};
  return kNames;
}

std::vector<Schedule> LibrarySchedules(const Program&, std::string_view) { return {}; }

absl::StatusOr<std::string> InstalledLibrary(std::string_view) {
  return absl::UnimplementedError("to do");
}

}  // namespace whet
