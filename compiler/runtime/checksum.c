// XXH64 hashes several GB a second on any 64-bit CPU, with no vector instructions. It is written
// out here because this code goes into users' libraries, which need nothing but libc.

#include "compiler/runtime/checksum.h"

#include <stdatomic.h>
#include <string.h>

enum { kBlockBytes = 1 << 20, kHashLanes = 4 };

static const uint64_t kPrime1 = 0x9e3779b185ebca87;
static const uint64_t kPrime2 = 0xc2b2ae3d27d4eb4f;
static const uint64_t kPrime3 = 0x165667b19e3779f9;
static const uint64_t kPrime4 = 0x85ebca77c2b2ae63;

static uint64_t RotateLeft(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t Absorb(uint64_t lane, uint64_t word) {
  return RotateLeft(lane + word * kPrime2, 31) * kPrime1;
}

// REQUIRES: `bytes` is a multiple of 32, and not 0.
static uint64_t Xxh64(const char* data, uint64_t bytes, uint64_t seed) {
  uint64_t lanes[kHashLanes] = {seed + kPrime1 + kPrime2, seed + kPrime2, seed, seed - kPrime1};
  for (uint64_t offset = 0; offset < bytes; offset += sizeof lanes) {
    uint64_t words[kHashLanes];
    memcpy(words, data + offset, sizeof words);
    for (int i = 0; i < kHashLanes; ++i) lanes[i] = Absorb(lanes[i], words[i]);
  }
  uint64_t hash = RotateLeft(lanes[0], 1) + RotateLeft(lanes[1], 7) + RotateLeft(lanes[2], 12) +
                  RotateLeft(lanes[3], 18);
  for (int i = 0; i < kHashLanes; ++i) hash = (hash ^ Absorb(0, lanes[i])) * kPrime1 + kPrime4;
  hash += bytes;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

struct Summing {
  struct WhetCall call;  // First, so that a task finds the rest.
  const char* data;
  uint64_t bytes;
  _Atomic uint64_t sum;
};

// NOLINTNEXTLINE(readability-non-const-parameter): it is a WhetTask.
static void AddBlocks(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  struct Summing* summing = (struct Summing*)call;
  for (int64_t block = begin; block < end; ++block) {
    const uint64_t offset = block * kBlockBytes;
    const uint64_t left = summing->bytes - offset;
    summing->sum += Xxh64(summing->data + offset, left < kBlockBytes ? left : kBlockBytes, block);
  }
}

uint64_t WhetChecksum(const char* data, uint64_t bytes, struct WhetPool* pool) {
  struct WhetTeam team = {.pool = pool};
  struct Summing summing = {.call = {.pool = &team}, .data = data, .bytes = bytes};
  WhetParallelFor(&summing.call, AddBlocks, (int64_t)((bytes + kBlockBytes - 1) / kBlockBytes));
  return summing.sum;
}
