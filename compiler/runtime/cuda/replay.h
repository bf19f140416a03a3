// Replays work that has been seen before as a CUDA graph.
//
// Issuing a launch costs the host several microseconds, and a call of a library more, which is
// longer than most steps take at a batch of 1. A graph issues a whole sequence at once, but holds
// fixed addresses and sizes. So a sequence is known by words that spell out all of those, and one
// that keeps coming back is captured. Fixed shapes, sizes that recur and the bodies of loops are
// all found that way. A sequence that never recurs costs a comparison.
#pragma once

#include "compiler/runtime/cuda/gpu.h"

struct WhetReplayer {
  int64_t most_sequences;          // The owner sets this, and the rest starts as zeros.
  struct WhetSequence* sequences;  // The most recently used first.
  uint64_t workspace_epoch;        // The stream's, which the graphs were made for.
};

// Puts on the stream what `issue` would, which must depend on the words alone.
// REQUIRES: the stream has finished the graphs of earlier calls.
bool WhetReplay(struct WhetReplayer* replayer, struct WhetStream* stream, const int64_t* words,
                size_t count, bool (*issue)(void* state, whet_status* status), void* state,
                whet_status* status);

// `cuda` is null if the device cannot be reached, and only the host's memory is to be freed.
void WhetForgetSequences(struct WhetReplayer* replayer, const struct WhetCudaApi* cuda);
