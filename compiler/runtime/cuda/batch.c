#include "compiler/runtime/cuda/batch.h"

// Whether dimension `inner` ends, for every operand, where the next step of `outer` begins.
static bool BatchContinues(const struct WhetOperation* operation, const int64_t* batch, int outer,
                           int inner) {
  for (int role = 0; role < kWhetRoleCount; ++role) {
    const struct WhetView* view = &operation->views[role];
    if (view->argument && view->batch_strides[outer] != view->batch_strides[inner] * batch[inner]) {
      return false;
    }
  }
  return true;
}

// Merges the dimensions that act as one, and returns the longest.
static int MergeBatch(const struct WhetOperation* operation, int64_t* batch) {
  for (int d = 0; d < kWhetBatchRank; ++d) batch[d] = operation->batch[d];
  for (int inner = kWhetBatchRank - 1; inner > 0; --inner) {
    for (int outer = inner - 1; outer >= 0; --outer) {
      if (batch[inner] == 1 || !BatchContinues(operation, batch, outer, inner)) continue;
      batch[inner] *= batch[outer];
      batch[outer] = 1;
    }
  }
  int longest = 0;
  for (int d = 1; d < kWhetBatchRank; ++d) longest = batch[d] > batch[longest] ? d : longest;
  return longest;
}

bool WhetForEachRun(const struct WhetOperation* operation, char* const* arguments, int64_t most,
                    bool (*each)(void* state, const struct WhetItems* items), void* state) {
  int64_t batch[kWhetBatchRank];
  const int along = MergeBatch(operation, batch);
  const int a = (along + 1) % kWhetBatchRank;
  const int b = (along + 2) % kWhetBatchRank;
  for (int64_t other = 0; other < batch[a] * batch[b]; ++other) {
    for (int64_t first = 0; first < batch[along]; first += most) {
      struct WhetItems items = {batch[along] - first < most ? batch[along] - first : most};
      for (int role = 0; role < kWhetRoleCount; ++role) {
        const struct WhetView* view = &operation->views[role];
        if (!view->argument) continue;
        const int64_t* strides = view->batch_strides;
        const int64_t offset = view->offset + first * strides[along] +
                               other / batch[b] * strides[a] + other % batch[b] * strides[b];
        items.strides[role] = strides[along];
        items.operands[role] = arguments[view->argument] + offset * (int64_t)sizeof(float);
      }
      if (!each(state, &items)) return false;
    }
  }
  return true;
}
