// Activations around oneDNN. Its own turn NaN into a number, and once they are fused with a sum
// nothing shows where one was. So they are applied in a pass of their own: ReLU and clips by a
// plain loop, and the others by the library, to a chunk at a time, with NaN put back.
#pragma once

#include "compiler/runtime/libraries/dnnl_steps.h"

// Adds what the operation's activation needs to `steps`, which has nothing in it yet.
bool WhetDnnlPrepareActivation(struct WhetDnnlSteps* steps, const struct WhetOperation* operation);

// Writes the activation of `source` to `result`. Both have the layout of the operation's result,
// and they may be the same.
bool WhetDnnlActivate(const struct WhetDnnlSteps* steps, const struct WhetOperation* operation,
                      const float* source, float* result, char* scratch);
