#include "measure/harness/stopwatch.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLineBytes = 64;
constexpr int64_t kMostOtherBytes = 8 << 20;
// Runs are repeated until a sample has about this much in it.
constexpr double kSampleUs = 100;
constexpr int kMostColdRuns = 5;
constexpr int64_t kWakeNanoseconds = 2'000'000;
// A longer run is not preceded by a warm-up: what that brings in would not last through it.
constexpr double kLongRunUs = 4000;

void ReadLines(std::span<const std::byte> bytes) {
  const volatile std::byte* data = bytes.data();
  for (size_t i = 0; i < bytes.size(); i += kLineBytes) static_cast<void>(data[i]);
}

void FlushLines(std::span<const std::byte> bytes) {
#if defined(__x86_64__)
  static const bool kHasUnorderedFlush = [] {
    std::array<unsigned, 4> r = {};
    return __get_cpuid_count(7, 0, r.data(), &r[1], &r[2], &r[3]) && (r[1] & bit_CLFLUSHOPT) != 0;
  }();
  for (size_t i = 0; i < bytes.size(); i += kLineBytes) {
    if (kHasUnorderedFlush) {
      asm volatile("clflushopt %0" : : "m"(bytes[i]));
    } else {
      asm volatile("clflush %0" : : "m"(bytes[i]));
    }
  }
  asm volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  for (size_t i = 0; i < bytes.size(); i += kLineBytes) {
    asm volatile("dc civac, %0" : : "r"(&bytes[i]));
  }
  asm volatile("dsb ish" : : : "memory");
#endif
}

// Calls `each(part)` for each part in [0, threads). The parts wait for one another, which puts one
// on each of the pool's threads, and leaves them all awake, as they are in the middle of a model.
template <typename Each>
void OnEachThread(const Stopwatch& stopwatch, Each each) {
  std::atomic<int> arrived = 0;
  const int64_t deadline_ns = WhetNanoseconds() + kWakeNanoseconds;
  auto work = [&](int64_t part) {
    ++arrived;
    while (arrived < stopwatch.threads && WhetNanoseconds() < deadline_ns) sched_yield();
    each(part);
  };
  using Work = decltype(work);
  WhetTeam team = {stopwatch.pool, nullptr, 0};
  void* const argument = &work;
  WhetCall call = {.arguments = &argument, .pool = &team};
  const WhetTask task = [](WhetCall* call, int64_t begin, int64_t end, char* /*scratch*/) {
    for (int64_t part = begin; part < end; ++part) (*static_cast<Work*>(*call->arguments))(part);
  };
  WhetParallelFor(&call, task, stopwatch.threads);
}

void RunRestOfModel(const Stopwatch& stopwatch, const Runnable& runnable) {
  static const std::vector<std::byte> kOtherWeights(kMostOtherBytes, std::byte{1});
  const auto part_of = [&](std::span<const std::byte> bytes, int64_t part) {
    const size_t begin = bytes.size() * part / stopwatch.threads;
    return bytes.subspan(begin, bytes.size() * (part + 1) / stopwatch.threads - begin);
  };
  std::vector<std::span<const std::byte>> constants = runnable.call.library_constants();
  for (const GuardedBuffer& constant : runnable.constants) constants.emplace_back(constant.bytes());
  OnEachThread(stopwatch, [&](int64_t part) {
    for (const std::span<const std::byte> constant : constants) {
      // What is larger than the cache is either a table, of which little is read, or evicts itself.
      if (stopwatch.surroundings.weights_in_memory &&
          std::ssize(constant) <= LastLevelCacheBytes()) {
        FlushLines(part_of(constant, part));
      }
    }
    ReadLines(std::span(kOtherWeights).first(stopwatch.surroundings.other_bytes));
    for (const GuardedBuffer& input : runnable.inputs) ReadLines(part_of(input.bytes(), part));
  });
}

double MeanRunUs(const Stopwatch& stopwatch, const Runnable& runnable, int runs) {
  const int64_t start = WhetNanoseconds();
  for (int i = 0; i < runs; ++i) runnable.Run(stopwatch.pool, stopwatch.workspace).IgnoreError();
  return static_cast<double>(std::max<int64_t>(WhetNanoseconds() - start, 1)) / 1e3 / runs;
}

}  // namespace

Surroundings SurroundingsIn(int64_t model_weight_bytes, int64_t own_weight_bytes,
                            const Target& machine, int64_t last_level_bytes) {
  const int64_t other_bytes = (model_weight_bytes - own_weight_bytes) / machine.threads;
  // Activations take their share of each level.
  if (other_bytes <= machine.l2_bytes / 16) return {};
  return {.other_bytes = std::min({other_bytes, 2 * machine.l2_bytes, kMostOtherBytes}),
          .weights_in_memory = model_weight_bytes > last_level_bytes / 4 * 3};
}

int64_t LastLevelCacheBytes() {
  // sysconf would give the sum over a socket's chiplets, of which a core can use only its own.
  static const int64_t kBytes = [] {
    int64_t largest_kib = 0;
    for (int index = 0;; ++index) {
      std::ifstream file(Cat("/sys/devices/system/cpu/cpu0/cache/index", index, "/size"));
      int64_t kib = 0;
      if (!(file >> kib)) return largest_kib > 0 ? largest_kib << 10 : int64_t{32} << 20;
      largest_kib = std::max(largest_kib, kib);
    }
  }();
  return kBytes;
}

double Stopwatch::SampleUs(const Runnable& runnable, double estimate_us) const {
  if (const std::optional<double> us = runnable.call.SampleOnDeviceUs()) return *us;
  const int runs = static_cast<int>(std::clamp(kSampleUs / estimate_us, 1.0, 1000.0));
  OnEachThread(*this, [](int64_t /*part*/) {});
  // Other candidates have run meanwhile, with their own copies of the weights.
  if (!surroundings.weights_in_memory && estimate_us < kLongRunUs) {
    runnable.Run(pool, workspace).IgnoreError();
  }
  if (surroundings == Surroundings()) return MeanRunUs(*this, runnable, runs);

  std::vector<double> times(std::min(runs, kMostColdRuns));
  for (double& time : times) {
    RunRestOfModel(*this, runnable);
    time = MeanRunUs(*this, runnable, 1);
  }
  return Median(std::move(times));
}

double CalibrationUs() {
  using Lanes = float __attribute__((vector_size(16)));
  static volatile float seed = 0.5F;
  const Lanes factor = Lanes{} + seed;
  std::array<Lanes, 12> chains;
  for (Lanes& chain : chains) chain = Lanes{} + seed;
  const int64_t start = WhetNanoseconds();
  for (int step = 0; step < 10000; ++step) {
#pragma GCC unroll 12
    for (Lanes& chain : chains) chain = chain * factor + factor;
  }
  // Each chain has come to 1. The store keeps the loop, and keeps it before the clock.
  for (const Lanes& chain : chains) seed = (chain[0] + chain[1] + chain[2] + chain[3]) / 8;
  return static_cast<double>(WhetNanoseconds() - start) / 1e3;
}

}  // namespace whet
