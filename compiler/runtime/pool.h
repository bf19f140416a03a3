// The threads behind WhetCall::parallel_for, in workers and in compiled models alike. Plain C.
//
//   WhetTeam team = {WhetPoolCreate(threads), scratch, scratch_stride};
//   WhetCall call = {arguments, sizes, shared, WhetParallelFor, &team, 0};
//   kernel(&call);
#pragma once

#include <stddef.h>

#include "compiler/runtime/call.h"

#ifdef __cplusplus
extern "C" {
#endif

struct WhetPool;

// Starts `threads` - 1 threads, which inherit the caller's affinity and take no signals; the
// caller of WhetParallelFor is the other one. Null if the system refuses. The count is taken as
// given: cap it with WhetUsableCpus (cpu.h).
struct WhetPool* WhetPoolCreate(int threads);

// A pool that starts no threads. During WhetPoolRun it has those that `borrow` spares, and at other
// times none. See whet_borrow_threads.
// NOLINTNEXTLINE(modernize-use-using)
typedef void (*WhetBorrow)(void (*task)(void* argument, size_t i), void* argument, size_t count);
struct WhetPool* WhetPoolCreateBorrowing(int threads, WhetBorrow borrow);

// Runs `job`, whose loops use the pool. If the pool borrows, that may be on a borrowed thread.
void WhetPoolRun(struct WhetPool* pool, void (*job)(void* argument), void* argument);

// Requires that no loop is running. Accepts null.
void WhetPoolDestroy(struct WhetPool* pool);

// A pool's thread moves off its caller's CPU by sched_setaffinity, but not under a seccomp filter,
// unless the program says by this call that its filter does not punish that.
void WhetAllowAffinityCalls(void);

// What WhetCall::pool points to. Each calling thread has its own.
struct WhetTeam {
  struct WhetPool* pool;
  // Thread t of the pool gets scratch + t * scratch_stride. Both are multiples of 64.
  char* scratch;
  int64_t scratch_stride;
};

// A WhetCall::parallel_for. Several teams may share a pool: a caller that finds it taken, like the
// caller of a pool of one thread, runs the whole loop itself in one call of `task`.
void WhetParallelFor(struct WhetCall* call, WhetTask task, int64_t count);

// A monotonic clock.
int64_t WhetNanoseconds(void);

#ifdef __cplusplus
}
#endif
