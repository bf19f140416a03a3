// Each value is a hash of the call's key and its own position, so threads change nothing.
#include <stdatomic.h>
#include <time.h>

#include "compiler/runtime/opaque/common.h"
#include "compiler/runtime/opaque/opaque.h"

enum { kWordsInItem = 4096 };

// Value `position` of the SplitMix64 generator that starts from `key`.
static inline uint64_t RandomWord(uint64_t key, uint64_t position) {
  uint64_t word = key + (position + 1) * 0x9E3779B97F4A7C15U;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9U;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EBU;
  return word ^ (word >> 31);
}

// Differs between processes, and between calls in one. It is not fit for secrets.
static uint64_t FreshState(void) {
  static _Atomic uint64_t calls;
  struct timespec now = {0};
  clock_gettime(CLOCK_REALTIME, &now);
  const uint64_t moment = RandomWord(now.tv_sec, now.tv_nsec);
  return RandomWord(RandomWord(moment, (uintptr_t)&calls), atomic_fetch_add(&calls, 1));
}

static inline float UnitFloat(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24F; }

static void DrawItems(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const int64_t count = call->sizes[0];
  const uint64_t key = RandomWord(RandomWord(call->sizes[3], call->sizes[4]), call->state);
  if (call->sizes[1] == kElementF64) {
    double* values = call->arguments[0];
    for (int64_t i = begin * kWordsInItem; i < Lesser(end * kWordsInItem, count); ++i) {
      values[i] = (double)(int64_t)(RandomWord(key, i) >> 11) * 0x1p-53;
    }
    return;
  }
  float* values = call->arguments[0];
  const int64_t last = Lesser(2 * end * kWordsInItem, count);
  for (int64_t i = begin * kWordsInItem; i < last / 2; ++i) {
    const uint64_t word = RandomWord(key, i);
    values[2 * i] = UnitFloat((uint32_t)word);
    values[2 * i + 1] = UnitFloat(word >> 32);
  }
  if (last % 2 != 0) values[last - 1] = UnitFloat((uint32_t)RandomWord(key, last / 2));
}

void WhetOpaqueRandom(struct WhetCall* call) {
  const int64_t count = call->sizes[0];
  const int64_t words = call->sizes[1] == kElementF64 ? count : (count + 1) / 2;
  const int64_t seeded = call->sizes[2];
  if (seeded == 0 && call->state == 0) call->state = FreshState();
  ShareOut(call, DrawItems, (words + kWordsInItem - 1) / kWordsInItem, words);
  ++call->state;
}
