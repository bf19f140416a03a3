// Cuts an operation into runs that a library can take in one call: items at equal strides, and not
// too many of them.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/interface.h"
#include "compiler/runtime/libraries/operation.h"

// The libraries spread a batch over a dimension of a grid, which holds no more than this.
enum { kWhetMostItems = 65535 };

struct WhetItems {
  int64_t count;
  int64_t strides[kWhetRoleCount];  // In elements, from one item to the next.
  char* operands[kWhetRoleCount];   // Of the first item. Null where there is none.
};

// Calls `each` on runs of at most `most` items that cover the operation's batch, until one returns
// false. `arguments` is indexed by WhetView::argument. All elements are f32.
bool WhetForEachRun(const struct WhetOperation* operation, char* const* arguments, int64_t most,
                    bool (*each)(void* state, const struct WhetItems* items), void* state);
