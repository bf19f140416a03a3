// What the routines share: element types, and the choice between one thread and all.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "compiler/runtime/call.h"

// For a function whose callers pass constants, so that each gets loops without tests of them.
#define WHET_SPECIALIZED static inline __attribute__((always_inline))

// As compiler/ir/opaque.cc numbers them.
enum Element { kElementF32, kElementF64, kElementI32, kElementI64 };

static inline int64_t ElementBytes(enum Element element) {
  return element == kElementF32 || element == kElementI32 ? 4 : 8;
}

static inline int64_t Lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// Where piece `piece` of `pieces` nearly equal ones begins among `count` items.
static inline int64_t PieceBegin(int64_t count, int64_t piece, int64_t pieces) {
  return count * piece / pieces;
}

// Runs `task` on [0, count). `work` is roughly the nanoseconds that one thread would take.
static inline void ShareOut(struct WhetCall* call, WhetTask task, int64_t count, int64_t work) {
  enum { kWorthWakingThreads = 20000 };
  if (count <= 0) return;
  if (work < kWorthWakingThreads) {
    task(call, 0, count, NULL);
  } else {
    call->parallel_for(call, task, count);
  }
}
