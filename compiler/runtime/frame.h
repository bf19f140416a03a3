// The memory and the bound calls with which one thread runs a routine.
//
// A step's call is bound when the step is about to run, and stays bound until some size or address
// changes. So a size may be set in the middle of a run, and a steady state does no such work.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/device.h"
#include "compiler/runtime/memory.h"
#include "compiler/runtime/pool.h"
#include "compiler/runtime/tables.h"

#ifdef __cplusplus
extern "C" {
#endif

struct WhetLimits {
  uint64_t turns;  // In one run.
  uint64_t bytes;  // Of all segments together.
};

// Each step has a call of its own, so that in a steady state nothing here is written and the pool's
// threads keep it in their caches.
struct WhetBinding {
  struct WhetCall call;
  WhetKernel kernel;
  uint64_t epoch;  // The frame's, when this was made.
  int64_t count;   // How often the step ran in the last run, if that was `counted`.
};

struct WhetFrame {
  // The owner sets these three, if the routine has any sizes.
  const struct WhetTables* tables;
  int64_t* values;
  struct WhetLimits limits;

  const struct WhetRoutine* routine;
  struct WhetTeam team;
  int threads;
  char** bases;    // By WhetBase. The owner sets the packed weights, the slots and the tensors.
  uint64_t epoch;  // Whoever changes a value or a base adds 1.
  struct WhetMapping arena;
  struct WhetMapping*
      segments;  // One more than the routine's, for scratch that outgrows the arena.
  uint64_t segment_bytes;
  // Null unless a step runs on a GPU. The owner sets it, and the frame then holds the device's
  // arena and segments.
  struct WhetDeviceContext* device;
  struct WhetMapping device_arena;
  struct WhetBinding* bindings;
  void** arguments;
  int64_t* sizes;
  bool counted;  // Whether the last run was profiled.
  // If set, it is called before each step, and a profile leaves its time out. If it returns false,
  // the run ends as though that step had failed.
  bool (*hook)(void* state, int64_t step);
  void* hook_state;
};

// False if memory is short. Either way the frame must be released, and it must not move.
bool WhetFrameInit(struct WhetFrame* frame, const struct WhetRoutine* routine,
                   struct WhetPool* pool, int threads);
void WhetFrameRelease(struct WhetFrame* frame);

// The choice that serves the step at these values.
const struct WhetChoice* WhetChoose(const struct WhetStep* step, const int64_t* values);

// These return true, or fill `status` and return false.

// `step_ns` may be null. A library's failure is reported as an index out of range. A run that is
// profiled or has a hook waits for the device after each step.
bool WhetFrameRun(struct WhetFrame* frame, int64_t* step_ns, whet_status* status);

// Sees that `base`, if it is a segment or the scratch, has room for `bytes`. Unless `keep` is set,
// what is there may be lost.
bool WhetFrameReserve(struct WhetFrame* frame, const struct WhetStep* step, int64_t base,
                      int64_t bytes, bool keep, whet_status* status);

// Does a step that is not a call. `next` is the number of the step after it, and a jump changes it.
// `turns` are those of this run so far.
bool WhetRunControl(struct WhetFrame* frame, const struct WhetStep* step, int64_t* next,
                    uint64_t* turns, whet_status* status);

#ifdef __cplusplus
}
#endif
