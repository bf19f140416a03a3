// Has oneDNN choose code for a piece of an operation, and lay out constant weights to suit it.
//
// It is first offered the source and the result as they are. If it has only slow code for those, it
// chooses layouts of its own, and the caller converts.
//
// `tensors` is from WhetDnnlDescribe. Each function returns a choice as WhetDnnlChoose does.
#pragma once

#include "compiler/runtime/libraries/dnnl_tensors.h"

void* WhetDnnlChooseWithoutWeights(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                   void* const* tensors);

// Sets `used` to one of `weights`. Keeps to a layout that is there already, unless that means
// slower code.
void* WhetDnnlChooseWithWeights(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                void* const* tensors, struct WhetWeights* weights,
                                const struct WhetLaidOut** used);

// The same code as `choice`, but reading the addend where it is, which spares copying it into the
// result. Null if there is no addend, or no such code.
void* WhetDnnlChooseReadingAddend(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                  void* const* tensors, const void* choice);
