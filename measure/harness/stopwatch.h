// Times a kernel with the caches as they would be inside its model.
//
// Run in a loop, a kernel finds its weights in L2, and schedules that read them many times or never
// prefetch look as good as any. In a model, all the other layers have run in between. So before
// each timed run as many bytes as their weights have are read, up to what empties L2; if
// the model overflows the last cache level too, the kernel's weights are flushed to memory; and its
// inputs are read, since the layer before has just written them.
#pragma once

#include <cstdint>

#include "compiler/runtime/pool.h"
#include "compiler/schedule/target.h"
#include "measure/harness/harness.h"

namespace whet {

// What happens between two runs of a kernel.
struct Surroundings {
  int64_t other_bytes = 0;  // Read by each thread.
  bool weights_in_memory = false;
  friend bool operator==(const Surroundings&, const Surroundings&) = default;
};

Surroundings SurroundingsIn(int64_t model_weight_bytes, int64_t own_weight_bytes,
                            const Target& machine, int64_t last_level_bytes);

// The size of this machine's last cache level.
int64_t LastLevelCacheBytes();

struct Stopwatch {
  // The time of one run. A kernel that `estimate_us` says is short is run several times.
  double SampleUs(const Runnable& runnable, double estimate_us) const;

  WhetPool* pool;
  int threads;
  Workspace workspace;
  Surroundings surroundings;
};

// The time of a fixed piece of arithmetic that keeps the vector units busy: some tens of
// microseconds, and more when the core is slowed or shared.
double CalibrationUs();

}  // namespace whet
