// Nothing but independent multiply-adds: the most that f32 code can do on this CPU.
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

// Enough sums to cover the latency of every FMA unit, and few enough for AVX2's 16 registers.
enum { kSums = 12, kTurns = 3000000 };

#define DEFINE_LOOP(name, lanes)                                    \
  static void* name(void* unused) {                                 \
    typedef float Vector __attribute__((vector_size(4 * (lanes)))); \
    volatile Vector opaque = (Vector){0} + 0.5F;                    \
    const Vector half = opaque;                                     \
    Vector sums[kSums];                                             \
    for (int i = 0; i < kSums; ++i) sums[i] = opaque;               \
    for (int turn = 0; turn < kTurns; ++turn) {                     \
      _Pragma("GCC unroll 12") for (int i = 0; i < kSums; ++i) {    \
        sums[i] = sums[i] * half + half;                            \
      }                                                             \
    }                                                               \
    for (int i = 0; i < kSums; ++i) opaque = sums[i];               \
    return unused;                                                  \
  }

typedef struct {
  void* (*run)(void*);
  int lanes;
} Loop;

#if defined(__x86_64__)
__attribute__((target("avx2,fma"))) DEFINE_LOOP(Avx2Loop, 8) __attribute__((target("avx512f")))
DEFINE_LOOP(Avx512Loop, 16)

    static Loop WidestLoop(bool avx2) {
  return !avx2 && __builtin_cpu_supports("avx512f") ? (Loop){Avx512Loop, 16} : (Loop){Avx2Loop, 8};
}
#else
DEFINE_LOOP(NeonLoop, 4)

static Loop WidestLoop(bool avx2) {
  (void)avx2;
  return (Loop){NeonLoop, 4};
}
#endif

// Left to itself, Linux often starts a thread on its parent's CPU.
static bool StartOn(int cpu, void* (*run)(void*), pthread_t* thread) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setaffinity_np(&attributes, sizeof only, &only);
  const bool started = pthread_create(thread, &attributes, run, NULL) == 0;
  pthread_attr_destroy(&attributes);
  return started;
}

// Takes a few milliseconds, and returns the number of operations done by all threads together.
double RunFmaLoop(int threads, bool avx2) {
  const Loop loop = WidestLoop(avx2);
  pthread_t others[threads];
  int started = 0;
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_CLR(sched_getcpu(), &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE && started + 1 < threads; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && StartOn(cpu, loop.run, &others[started])) ++started;
  }
  loop.run(NULL);
  for (int i = 0; i < started; ++i) pthread_join(others[i], NULL);
  return 2.0 * loop.lanes * kSums * kTurns * (started + 1);
}
