// The loops are in assembly, so that no compiler or flag changes what is counted. Each turn runs
// one multiply-add on each of enough registers to hide its latency, and touches no memory.
#include "client/report/peak.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "compiler/runtime/cpu.h"
#include "compiler/runtime/pool.h"

namespace whet {
namespace {

// The best of many short windows, since anything else on the machine can only slow one down.
constexpr int kPeakWindows = 40;
constexpr int64_t kPeakWindowNs = 2'000'000;
constexpr int64_t kThreadStartNs = 500'000;
constexpr int64_t kTurnsPerBurst = 2000;

struct Burst {
  const char* instruction;
  int operations;  // For one register in one turn.
  void (*run)(int64_t turns);
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are pieces of a string literal.
#if defined(__x86_64__)

constexpr int kBurstRegisters = 14;

#define WHET_BURST(before, step, after)                                                          \
  [](int64_t turns) {                                                                            \
    asm volatile(before "\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" step                    \
                        "\n.endr\ndec %0\njnz 1b\n" after                                        \
                 : "+r"(turns)                                                                   \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }
#define WHET_AVX_BURST(step) WHET_BURST("vzeroall", step, "vzeroupper")
#define WHET_SSE_BURST(step)                                                                       \
  WHET_BURST(".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\npxor %%xmm\\r, %%xmm\\r\n.endr", step, \
             "")

Burst FloatBurst(const Target& target) {
  if (target.Has("avx512f")) {
    return {"512-bit FMA", 32, WHET_AVX_BURST("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r")};
  }
  if (target.Has("fma")) {
    return {"256-bit FMA", 16, WHET_AVX_BURST("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r")};
  }
  return {"128-bit multiply and add", 8,
          WHET_SSE_BURST("mulps %%xmm14, %%xmm\\r\naddps %%xmm15, %%xmm\\r")};
}

Burst ByteBurst(const Target& target) {
  if (target.Has("avx512vnni")) {
    return {"512-bit VNNI", 128, WHET_AVX_BURST("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r")};
  }
  if (target.Has("avxvnni")) {
    return {"256-bit VNNI", 64, WHET_AVX_BURST("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r")};
  }
  if (target.Has("avx512bw")) {
    return {"512-bit widening multiply and add", 64,
            WHET_AVX_BURST("vpmaddwd %%zmm14, %%zmm14, %%zmm15\n"
                           "vpaddd %%zmm15, %%zmm\\r, %%zmm\\r")};
  }
  if (target.Has("avx2")) {
    return {"256-bit widening multiply and add", 32,
            WHET_AVX_BURST("vpmaddwd %%ymm14, %%ymm14, %%ymm15\n"
                           "vpaddd %%ymm15, %%ymm\\r, %%ymm\\r")};
  }
  return {"128-bit widening multiply and add", 16,
          WHET_SSE_BURST("pmaddwd %%xmm14, %%xmm\\r\npaddd %%xmm15, %%xmm\\r")};
}

#else

constexpr int kBurstRegisters = 22;

// The low halves of v8 to v15 are the caller's, and are left alone.
#define WHET_BURST_REGISTERS "0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define WHET_BURST(step)                                                                         \
  [](int64_t turns) {                                                                            \
    asm volatile(".irp r," WHET_BURST_REGISTERS                                                  \
                 ",30,31\nmovi v\\r\\().16b, 0\n.endr\n"                                         \
                 "1:\n.irp r," WHET_BURST_REGISTERS "\n" step "\n.endr\nsubs %0, %0, 1\nb.ne 1b" \
                 : "+r"(turns)                                                                   \
                 :                                                                               \
                 : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18",    \
                   "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29",  \
                   "v30", "v31");                                                                \
  }

Burst FloatBurst(const Target& /*target*/) {
  return {"128-bit FMA", 8, WHET_BURST("fmla v\\r\\().4s, v30.4s, v31.4s")};
}

Burst ByteBurst(const Target& target) {
  // sdot vR.4s, v30.16b, v31.16b, which an assembler for plain AArch64 refuses by name.
  if (target.Has("dotprod"))
    return {"128-bit dot product", 32, WHET_BURST(".inst 0x4e9f97c0 + \\r")};
  return {"widening multiply-add", 8, WHET_BURST("smlal v\\r\\().4s, v30.4h, v31.4h")};
}

#endif
// NOLINTEND(bugprone-macro-parentheses)

// All threads count within one window, so two that share a core do not count it twice.
int64_t BurstsInAWindow(const Burst& burst, int threads) {
  const int64_t start_ns = WhetNanoseconds() + kThreadStartNs;
  std::atomic<int64_t> total = 0;
  const auto count = [&] {
    int64_t inside = 0;
    for (int64_t now_ns = WhetNanoseconds(); now_ns < start_ns + kPeakWindowNs;) {
      const bool started = now_ns >= start_ns;
      burst.run(kTurnsPerBurst);
      now_ns = WhetNanoseconds();
      if (started && now_ns <= start_ns + kPeakWindowNs) ++inside;
    }
    total += inside;
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(count);
  count();
  others.clear();
  return total;
}

Peak::Rate TimeBurst(const Burst& burst, int threads_timed, int threads) {
  int64_t most = 0;
  for (int i = 0; i < kPeakWindows; ++i)
    most = std::max(most, BurstsInAWindow(burst, threads_timed));
  const auto operations =
      static_cast<double>(most * kTurnsPerBurst * kBurstRegisters * burst.operations);
  return {operations / (kPeakWindowNs / 1e3) * threads / threads_timed, burst.instruction};
}

}  // namespace

Peak MeasurePeak(const Target& target) {
  const int timed = std::min(target.threads, WhetUsableCpus());
  return {TimeBurst(FloatBurst(target), timed, target.threads),
          TimeBurst(ByteBurst(target), timed, target.threads), timed};
}

}  // namespace whet
