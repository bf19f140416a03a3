// The functions of interface.h that take no handle. Only this file knows which model it is linked
// with, and only libraries have it.

#include "compiler/runtime/choice.h"
#include "compiler/runtime/handles.h"

extern const struct WhetTables kWhetTables __attribute__((visibility("hidden")));

// The first choice stands, so that the descriptor and every model agree.
static const struct WhetTables* ChosenTables(void) {
  static _Atomic(const struct WhetTables*) chosen;
  const struct WhetTables* none = NULL;
  if (!chosen) atomic_compare_exchange_strong(&chosen, &none, WhetChooseTargetHere(&kWhetTables));
  return chosen;
}

WHET_EXPORTED whet_status MODEL_describe(const whet_descriptor** descriptor) {
  return WhetDescribe(ChosenTables(), descriptor);
}

WHET_EXPORTED whet_status MODEL_prepack(const whet_options* options, const whet_tensor* weights,
                                        size_t weight_count, void* packed, uint64_t packed_bytes) {
  return WhetPrepack(ChosenTables(), options, weights, weight_count, packed, packed_bytes);
}

WHET_EXPORTED whet_status MODEL_model_create(const whet_options* options, whet_model** model) {
  return WhetModelCreate(ChosenTables(), NULL, options, model);
}
