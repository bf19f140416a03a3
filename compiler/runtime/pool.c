// A small model runs a parallel loop every 20 microseconds, so what counts is how many cache lines
// change hands per loop. Here it is one per thread: its share, which carries the work out, is
// claimed from, and carries the count of finished work back.
//
// Thread t always gets the t-th part of a loop, and so tends to read what it wrote in the loop
// before. It takes its share from the front in a few shrinking runs; a thread with nothing left
// takes from the back of another's. A loop ends when its items are done, not when every thread has
// shown up, so a thread that is asleep, preempted or lost in a fork holds nothing up.
//
// Between runs the CPUs belong to the program, or to its other models. Workers spin through such a
// pause only if the one before it was short, as it is when a model is called in a tight loop.

#include "compiler/runtime/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  kLinePair = 128,  // CPUs fetch cache lines in pairs.
  kMostUnits = 16,  // A share is cut no finer than this.
  kSpinsPerYield = 1024,
  kSpinNanoseconds = 1000 * 1000,  // Bridges a model's serial steps, and back-to-back runs.
};

enum PoolState { kAllAwake, kSomeAsleep, kStopping };

struct Share {
  // The units that nobody has claimed: [low 16 bits, high 16 bits).
  alignas(kLinePair) _Atomic uint32_t unclaimed;
  _Atomic uint32_t unfinished;
  // Read only by a thread that holds a claim, which keeps the loop from ending.
  WhetTask task;
  struct WhetCall* call;
  int64_t first_item;
  int64_t items;
  char* scratch;
  int64_t scratch_stride;
};

struct Worker {
  struct WhetPool* pool;
  int index;
  pthread_t thread;
};

struct WhetPool {
  int threads;
  int started;  // Workers 1 to this one are running.
  pid_t process;
  struct Share* shares;
  struct Worker* workers;
  WhetBorrow borrow;          // Null if the pool has workers.
  _Atomic uint32_t state;     // A PoolState, and the futex that workers sleep on.
  atomic_int caller_cpu;      // Where the last loop was started.
  _Atomic int64_t paused_at;  // When the last run ended; 0 once a loop has started since.
  atomic_bool last_pause_was_short;
  alignas(kLinePair) atomic_bool taken;
  atomic_bool borrowing;  // One job at a time borrows, so that no two threads have one index.
};

static uint32_t Units(uint32_t begin, uint32_t end) { return begin | end << 16; }
static uint32_t BeginOf(uint32_t units) { return units & 0xffff; }
static uint32_t EndOf(uint32_t units) { return units >> 16; }
static bool IsEmpty(uint32_t units) { return BeginOf(units) == EndOf(units); }
static uint32_t UnitCount(int64_t items) { return items < kMostUnits ? items : kMostUnits; }

// Returns the units claimed, which are empty if none were left.
static uint32_t Claim(struct Share* share, bool is_owner) {
  uint32_t seen = atomic_load_explicit(&share->unclaimed, memory_order_relaxed);
  while (!IsEmpty(seen)) {
    const uint32_t begin = BeginOf(seen);
    const uint32_t end = EndOf(seen);
    const uint32_t left = end - begin;
    const uint32_t cut = is_owner ? end - left / 4 : begin + left / 2;
    if (atomic_compare_exchange_weak_explicit(&share->unclaimed, &seen,
                                              is_owner ? Units(cut, end) : Units(begin, cut),
                                              memory_order_acquire, memory_order_relaxed)) {
      return is_owner ? Units(begin, cut) : Units(cut, end);
    }
  }
  return seen;
}

static void Drain(struct Share* share, int thread, bool is_owner) {
  uint32_t finished = 0;
  for (uint32_t run = 0; !IsEmpty(run = Claim(share, is_owner));) {
    const uint32_t units = UnitCount(share->items);
    share->task(share->call, share->first_item + share->items * BeginOf(run) / units,
                share->first_item + share->items * EndOf(run) / units,
                share->scratch + thread * share->scratch_stride);
    finished += EndOf(run) - BeginOf(run);
  }
  if (finished) atomic_fetch_sub_explicit(&share->unfinished, finished, memory_order_release);
}

static void DrainAll(struct WhetPool* pool, int thread) {
  for (int other = thread; other < pool->threads; ++other) {
    Drain(&pool->shares[other], thread, other == thread);
  }
  for (int other = 0; other < thread; ++other) Drain(&pool->shares[other], thread, false);
}

// Yields now and then, in case the thread that is waited for needs this very CPU. Says if it did.
static bool Spin(uint64_t* spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");  // `yield` does not wait at all on most cores.
#endif
  if (++*spins % kSpinsPerYield != 0) return false;
  sched_yield();
  return true;
}

int64_t WhetNanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void WakeAll(struct WhetPool* pool, enum PoolState state) {
  atomic_store(&pool->state, state);
  syscall(SYS_futex, &pool->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static atomic_bool affinity_is_allowed;

void WhetAllowAffinityCalls(void) { affinity_is_allowed = true; }

// A seccomp filter may kill the process for setting an affinity, as systemd's does under
// SystemCallFilter=~@resources, and nothing tells beforehand. A filter can be added at any time.
static bool MaySetAffinity(void) { return affinity_is_allowed || prctl(PR_GET_SECCOMP) == 0; }

// Linux sometimes wakes a thread on the CPU of its waker, above all in virtual machines, and then
// takes tens of milliseconds to part the two. Barring that CPU for a moment moves it at once.
static void StepAside(struct WhetPool* pool) {
  const int cpu = sched_getcpu();
  if (cpu < 0 || cpu != atomic_load_explicit(&pool->caller_cpu, memory_order_relaxed)) return;
  cpu_set_t allowed;
  if (!MaySetAffinity() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  if (CPU_COUNT(&allowed) < pool->threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

static bool IsInLongPause(const struct WhetPool* pool) {
  return atomic_load_explicit(&pool->paused_at, memory_order_relaxed) != 0 &&
         !atomic_load_explicit(&pool->last_pause_was_short, memory_order_relaxed);
}

static void BeginPause(struct WhetPool* pool) {
  if (atomic_load_explicit(&pool->paused_at, memory_order_relaxed) != 0) return;
  atomic_store_explicit(&pool->paused_at, WhetNanoseconds(), memory_order_relaxed);
}

static void EndPause(struct WhetPool* pool) {
  const int64_t began = atomic_load_explicit(&pool->paused_at, memory_order_relaxed);
  if (began == 0) return;
  atomic_store_explicit(&pool->last_pause_was_short, WhetNanoseconds() - began < kSpinNanoseconds,
                        memory_order_relaxed);
  atomic_store_explicit(&pool->paused_at, 0, memory_order_relaxed);
}

// Returns false when the pool is stopping.
static bool AwaitWork(struct WhetPool* pool, struct Share* share) {
  int64_t deadline = 0;
  uint64_t spins = 0;
  while (IsEmpty(atomic_load_explicit(&share->unclaimed, memory_order_relaxed))) {
    if (!Spin(&spins)) continue;
    if (atomic_load(&pool->state) == kStopping) return false;
    StepAside(pool);
    if (deadline == 0) deadline = WhetNanoseconds() + kSpinNanoseconds;
    if (WhetNanoseconds() < deadline && !IsInLongPause(pool)) continue;

    uint32_t awake = kAllAwake;
    atomic_compare_exchange_strong(&pool->state, &awake, kSomeAsleep);
    if (IsEmpty(atomic_load(&share->unclaimed))) {
      syscall(SYS_futex, &pool->state, FUTEX_WAIT_PRIVATE, kSomeAsleep, NULL, NULL, 0);
    }
    StepAside(pool);
    deadline = 0;
  }
  return true;
}

static void* Work(void* argument) {
  const struct Worker* worker = argument;
  struct WhetPool* pool = worker->pool;
  while (AwaitWork(pool, &pool->shares[worker->index])) DrainAll(pool, worker->index);
  return NULL;
}

static void* ZeroedLines(size_t bytes) {
  void* memory = aligned_alloc(kLinePair, bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

static bool StartWorkers(struct WhetPool* pool) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  // A fault in a kernel must still reach the program's handler.
  const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  for (int index = 1; index < pool->threads; ++index) {
    struct Worker* worker = &pool->workers[index];
    *worker = (struct Worker){.pool = pool, .index = index};
    if (pthread_create(&worker->thread, NULL, Work, worker) != 0) break;
    pool->started = index;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return pool->started == pool->threads - 1;
}

struct WhetPool* WhetPoolCreate(int threads) { return WhetPoolCreateBorrowing(threads, NULL); }

struct WhetPool* WhetPoolCreateBorrowing(int threads, WhetBorrow borrow) {
  struct WhetPool* pool = threads < 1 ? NULL : ZeroedLines(sizeof *pool);
  if (!pool) return NULL;
  pool->threads = threads;
  pool->borrow = borrow;
  pool->process = getpid();
  pool->caller_cpu = sched_getcpu();
  BeginPause(pool);
  pool->shares = ZeroedLines(threads * sizeof *pool->shares);
  pool->workers = calloc(threads, sizeof *pool->workers);
  if (pool->shares && pool->workers && (borrow || StartWorkers(pool))) return pool;
  WhetPoolDestroy(pool);
  return NULL;
}

void WhetPoolDestroy(struct WhetPool* pool) {
  if (!pool) return;
  WakeAll(pool, kStopping);
  if (pool->process == getpid()) {  // The child of a fork has no workers to wait for.
    for (int index = 1; index <= pool->started; ++index) {
      pthread_join(pool->workers[index].thread, NULL);
    }
  }
  free(pool->workers);
  free(pool->shares);
  free(pool);
}

struct Loan {
  struct WhetPool* pool;
  void (*job)(void*);
  void* argument;
  atomic_int arrived;
  atomic_bool done;
};

// The first thread to arrive runs the job, so it never waits for one that is yet to be scheduled.
// The others act as workers until it is done.
static void Join(void* argument, size_t unused) {
  (void)unused;
  struct Loan* loan = argument;
  const int thread = atomic_fetch_add(&loan->arrived, 1);
  if (thread == 0) {
    loan->job(loan->argument);
    atomic_store_explicit(&loan->done, true, memory_order_relaxed);
    return;
  }
  struct WhetPool* pool = loan->pool;
  uint64_t spins = 0;
  while (!atomic_load_explicit(&loan->done, memory_order_relaxed)) {
    if (!IsEmpty(atomic_load_explicit(&pool->shares[thread].unclaimed, memory_order_relaxed))) {
      DrainAll(pool, thread);
    } else if (Spin(&spins)) {
      StepAside(pool);
    }
  }
}

void WhetPoolRun(struct WhetPool* pool, void (*job)(void*), void* argument) {
  if (!pool->borrow || pool->threads == 1 || atomic_exchange(&pool->borrowing, true)) {
    job(argument);
    BeginPause(pool);
    return;
  }
  struct Loan loan = {pool, job, argument};
  pool->borrow(Join, &loan, pool->threads);
  atomic_store(&pool->borrowing, false);
}

static void HandOut(const struct WhetTeam* team, struct WhetCall* call, WhetTask task,
                    int64_t count) {
  struct WhetPool* pool = team->pool;
  const int64_t each = count / pool->threads;
  const int64_t extra = count % pool->threads;
  // The caller starts first, so it is the first to get an extra item and the last to be served.
  for (int thread = (each ? pool->threads : (int)extra) - 1; thread >= 0; --thread) {
    struct Share* share = &pool->shares[thread];
    const int64_t items = each + (thread < extra);
    share->task = task;
    share->call = call;
    share->first_item = thread * each + (thread < extra ? thread : extra);
    share->items = items;
    share->scratch = team->scratch;
    share->scratch_stride = team->scratch_stride;
    atomic_store_explicit(&share->unfinished, UnitCount(items), memory_order_relaxed);
    atomic_store_explicit(&share->unclaimed, Units(0, UnitCount(items)), memory_order_release);
  }
  EndPause(pool);
  const int cpu = sched_getcpu();
  if (cpu != atomic_load_explicit(&pool->caller_cpu, memory_order_relaxed)) pool->caller_cpu = cpu;
  // With no fence here, a worker that is just falling asleep can be missed. Others then do its
  // share, and the next loop wakes it.
  if (atomic_load_explicit(&pool->state, memory_order_relaxed) == kSomeAsleep) {
    WakeAll(pool, kAllAwake);
  }
}

void WhetParallelFor(struct WhetCall* call, WhetTask task, int64_t count) {
  if (count <= 0) return;
  const struct WhetTeam* team = call->pool;
  struct WhetPool* pool = team->pool;
  if (count == 1 || pool->threads == 1 ||
      atomic_exchange_explicit(&pool->taken, true, memory_order_acquire)) {
    task(call, 0, count, team->scratch);
    return;
  }
  HandOut(team, call, task, count);
  DrainAll(pool, 0);
  uint64_t spins = 0;
  for (int thread = 0; thread < pool->threads; ++thread) {
    while (atomic_load_explicit(&pool->shares[thread].unfinished, memory_order_acquire) != 0) {
      Spin(&spins);
    }
  }
  atomic_store_explicit(&pool->taken, false, memory_order_release);
}
