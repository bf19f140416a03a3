#include "compiler/runtime/libraries/backend.h"

struct WhetBackend* WhetOpenBackend(int backend, whet_status* status) {
  return backend == kWhetDnnl ? WhetOpenDnnl(status) : WhetOpenBlas(status);
}
