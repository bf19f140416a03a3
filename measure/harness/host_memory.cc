#include "measure/harness/host_memory.h"

#include "compiler/runtime/cpu.h"

namespace whet {

int64_t UsableMemoryBytes() {
  static const int64_t kBytes = WhetUsableMemoryBytes();
  return kBytes;
}

}  // namespace whet
