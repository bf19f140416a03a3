// The memory and the bound calls with which one thread runs a routine.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/pool.h"
#include "compiler/runtime/tables.h"

#ifdef __cplusplus
extern "C" {
#endif

struct WhetFrame {
  const struct WhetRoutine* routine;
  struct WhetTeam team;
  char* mapping;
  size_t mapping_bytes;
  char** bases;  // By WhetBase. The owner sets all but the arena.
  // Each step has a call of its own, so that in a steady state nothing here is written and the
  // pool's threads keep it in their caches.
  struct WhetCall* calls;
  WhetKernel* kernels;
  void** arguments;
  int64_t* sizes;
  // If set, it is called before each step, and a profile leaves its time out. If it returns false,
  // the run ends as though that step had failed.
  bool (*hook)(void* state, int64_t step);
  void* hook_state;
};

// False if memory is short. Either way the frame must be released, and it must not move.
bool WhetFrameInit(struct WhetFrame* frame, const struct WhetRoutine* routine, size_t tensor_count,
                   struct WhetPool* pool, int threads);
void WhetFrameRelease(struct WhetFrame* frame);

// The choice that serves the step at these values.
const struct WhetChoice* WhetChoose(const struct WhetStep* step, const int64_t* values);

// Chooses each step's kernel and arguments. Needed again once `values` or a base has changed.
void WhetFrameBind(struct WhetFrame* frame, const int64_t* values);

// Returns null, or the step at which a lookup left its range or a library failed. `step_ns` may be
// null.
const struct WhetStep* WhetFrameRun(struct WhetFrame* frame, int64_t* step_ns);

// Asks for huge pages for those that lie wholly in the range. The system is free to refuse.
void WhetAdviseHugePages(const char* start, size_t bytes);

#ifdef __cplusplus
}
#endif
