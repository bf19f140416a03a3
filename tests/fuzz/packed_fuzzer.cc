// A compiled model takes every offset from its own tables, so the header is all that it parses of
// packed weights. It must accept exactly those that are long enough and start with its own header,
// with any checksum, or with that of the version that had none.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "proto/status.h"

extern "C" {
#include "compiler/runtime/checks.h"
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const WhetPackedHeader expected = {.magic = {'W', 'H', 'E', 'T', 'P', 'A', 'C', 'K'},
                                     .version = kWhetPackedVersion,
                                     .header_bytes = sizeof(WhetPackedHeader),
                                     .total_bytes = 2 * sizeof(WhetPackedHeader)};
  constexpr std::align_val_t kAlignment{WHET_PACKED_ALIGNMENT};
  auto* packed = static_cast<uint8_t*>(operator new(size, kAlignment));
  std::copy_n(data, size, packed);
  whet_status status{};
  const bool accepted = WhetCheckPacked(&expected, packed, size, &status);
  operator delete(packed, kAlignment);
  WhetPackedHeader header{};
  if (size >= expected.total_bytes) std::memcpy(&header, data, sizeof header);
  if (header.version == kWhetPackedWithoutChecksum) {
    header.version = kWhetPackedVersion;
  } else {
    header.checksum = 0;
  }
  const bool valid = std::memcmp(&header, &expected, sizeof header) == 0;
  WHET_CHECK(accepted == valid, status.message);
  return 0;
}
