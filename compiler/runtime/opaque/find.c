#include <stddef.h>

#include "compiler/runtime/opaque/opaque.h"

WhetKernel WhetFindOpaque(const char* routine) {
  (void)routine;
  return NULL;
}
