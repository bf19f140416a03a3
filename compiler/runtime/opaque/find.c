#include <stddef.h>
#include <string.h>

#include "compiler/runtime/opaque/opaque.h"

WhetKernel WhetFindOpaque(const char* routine) {
  static const struct {
    const char* name;
    WhetKernel kernel;
  } kRoutines[] = {
      {"Accumulate", WhetOpaqueAccumulate},
      {"Compact", WhetOpaqueCompact},
      {"Fourier", WhetOpaqueFourier},
      {"Random", WhetOpaqueRandom},
      {"Scatter", WhetOpaqueScatter},
      {"Suppress", WhetOpaqueSuppress},
      {"TopK", WhetOpaqueTopK},
      {"Unique", WhetOpaqueUnique},
  };
  for (size_t i = 0; i < sizeof kRoutines / sizeof kRoutines[0]; ++i) {
    if (strcmp(kRoutines[i].name, routine) == 0) return kRoutines[i].kernel;
  }
  return NULL;
}
