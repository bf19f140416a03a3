// Sorting. Elements of any type become unsigned keys in the same order, so that one sort serves
// all.
#pragma once

#include <stdint.h>
#include <string.h>

#include "compiler/runtime/opaque/common.h"

struct Keyed {
  uint64_t key;
  int64_t position;
};

// `sign` is the float's highest bit. Both zeros get one key, and every NaN the highest.
static inline uint64_t KeyOfFloat(uint64_t bits, uint64_t sign, uint64_t infinity) {
  const uint64_t magnitude = bits & (sign - 1);
  const uint64_t key = (bits & sign) != 0 ? sign - magnitude : sign + magnitude;
  return magnitude > infinity ? sign + infinity + 1 : key;
}

WHET_SPECIALIZED uint64_t KeyAt(enum Element element, const void* elements, int64_t offset) {
  uint32_t narrow = 0;
  uint64_t wide = 0;
  if (ElementBytes(element) == sizeof narrow) {
    memcpy(&narrow, (const char*)elements + offset * sizeof narrow, sizeof narrow);
    return element == kElementF32 ? KeyOfFloat(narrow, 1U << 31, 0xFFU << 23) : narrow ^ (1U << 31);
  }
  memcpy(&wide, (const char*)elements + offset * sizeof wide, sizeof wide);
  return element == kElementF64 ? KeyOfFloat(wide, 1ULL << 63, 0x7FFULL << 52)
                                : wide ^ (1ULL << 63);
}

// Adds `item` to `count` sorted ones, after those with the same key.
static inline void InsertKeyed(struct Keyed* items, int64_t count, struct Keyed item) {
  for (; count > 0 && items[count - 1].key > item.key; --count) items[count] = items[count - 1];
  items[count] = item;
}

// Sorts by rising key in linear time, and keeps the order of equal ones. `spare` has room for as
// many.
void WhetSortKeyed(struct Keyed* items, int64_t count, struct Keyed* spare);
