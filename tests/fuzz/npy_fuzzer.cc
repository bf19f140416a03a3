// Whatever is read must be written so that it reads the same.

#include <cstddef>
#include <cstdint>
#include <string>

#include "client/cli/run/npy.h"
#include "proto/status.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto array = whet::ParseNpy({reinterpret_cast<const char*>(data), size});
  if (!array.ok()) return 0;
  const std::string bytes = whet::SerializeNpy(*array);
  const auto again = whet::ParseNpy(bytes);
  WHET_CHECK(again.ok() && whet::SerializeNpy(*again) == bytes, again.status().message());
  return 0;
}
