#include "compiler/runtime/opaque/order.h"

enum { kMostInserted = 40, kDigitBits = 8, kDigits = 1 << kDigitBits };

static void SortByDigit(const struct Keyed* from, int64_t count, uint64_t lowest, int shift,
                        struct Keyed* to) {
  int64_t next[kDigits] = {0};
  for (int64_t i = 0; i < count; ++i) ++next[((from[i].key - lowest) >> shift) % kDigits];
  int64_t total = 0;
  for (int digit = 0; digit < kDigits; ++digit) {
    total += next[digit];
    next[digit] = total - next[digit];
  }
  for (int64_t i = 0; i < count; ++i) {
    to[next[((from[i].key - lowest) >> shift) % kDigits]++] = from[i];
  }
}

// A radix sort, of only those digits in which the keys differ from the lowest.
void WhetSortKeyed(struct Keyed* items, int64_t count, struct Keyed* spare) {
  if (count <= kMostInserted) {
    for (int64_t i = 1; i < count; ++i) InsertKeyed(items, i, items[i]);
    return;
  }
  uint64_t lowest = UINT64_MAX;
  for (int64_t i = 0; i < count; ++i) lowest = items[i].key < lowest ? items[i].key : lowest;
  uint64_t varying = 0;
  for (int64_t i = 0; i < count; ++i) varying |= items[i].key - lowest;
  struct Keyed* from = items;
  for (int shift = 0; shift < 64; shift += kDigitBits) {
    if ((varying >> shift) % kDigits == 0) continue;
    struct Keyed* to = from == items ? spare : items;
    SortByDigit(from, count, lowest, shift, to);
    from = to;
  }
  if (from != items) memcpy(items, from, count * sizeof *items);
}
