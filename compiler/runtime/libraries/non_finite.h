// oneDNN's max pool and softmax take their data to be finite: they lose NaN, and the maximum of
// minus infinity is the lowest finite number. A quick scan finds the rare piece that has such
// values, and a plain loop puts it right.
#pragma once

#include "compiler/runtime/libraries/piece.h"

// Corrects what the library made of `source`. Does nothing for other kinds of operation.
void WhetRestoreNonFinite(const struct WhetOperation* operation, const float* source,
                          float* result);
