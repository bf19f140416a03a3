#include "compiler/runtime/libraries/exact_integers.h"

#include <string.h>

bool WhetMaySaturate(const char* implementation) {
  return !strstr(implementation, "vnni") && !strstr(implementation, "amx") &&
         !strstr(implementation, "avx10");
}

static int64_t WeightsInColumn(const struct WhetOperation* operation) {
  int64_t count = operation->terms / operation->groups;
  for (int d = 0; d < kWhetImageRank; ++d) count *= operation->windows[d].taps;
  return count;
}

// The parts of a number add up to it, and differ by at most 1.
static int PartOf(int weight, int part, int parts) {
  return weight < 0 ? -((part - weight) / parts) : (part + weight) / parts;
}

// The last part is the largest.
static bool SumsStayExact(const struct WhetOperation* operation, const int8_t* weights, int parts) {
  enum { kMostWeight = (1 << 24) / UINT8_MAX };
  const struct WhetView* view = &operation->views[kWhetWeights];
  const int64_t count = WeightsInColumn(operation);
  for (int64_t column = 0; column < operation->columns; ++column) {
    int64_t above = 0;
    int64_t below = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t at = column * view->column_stride + i * view->row_stride;
      const int weight = PartOf(weights[at], parts - 1, parts);
      above += weight > 0 ? weight : 0;
      below -= weight < 0 ? weight : 0;
    }
    if (above > kMostWeight || below > kMostWeight) return false;
  }
  return true;
}

int WhetCountParts(const struct WhetOperation* operation, const int8_t* weights, bool narrow) {
  int parts = narrow ? 2 : 1;
  while (parts < -INT8_MIN && !SumsStayExact(operation, weights, parts)) parts += 1 + parts / 4;
  return parts;
}

size_t WhetPartBytes(const struct WhetOperation* operation) {
  const struct WhetView* view = &operation->views[kWhetWeights];
  return (operation->columns - 1) * view->column_stride +
         (WeightsInColumn(operation) - 1) * view->row_stride + 1;
}

void WhetWritePart(const struct WhetOperation* operation, const int8_t* weights, int part,
                   int parts, int8_t* written) {
  int8_t table[UINT8_MAX + 1];
  for (int weight = INT8_MIN; weight <= INT8_MAX; ++weight) {
    table[(uint8_t)weight] = (int8_t)PartOf(weight, part, parts);
  }
  const size_t bytes = WhetPartBytes(operation);
  for (size_t i = 0; i < bytes; ++i) written[i] = table[(uint8_t)weights[i]];
}

void WhetAddSums(const struct WhetOperation* operation, const int32_t* sums, int32_t* result) {
  const struct WhetLines lines = WhetResultLines(operation);
  for (int64_t line = 0; line < lines.count; ++line) {
    const int32_t* restrict from = sums + line * lines.stride;
    int32_t* restrict to = result + line * lines.stride;
    for (int64_t i = 0; i < lines.length; ++i) to[i] += from[i];
  }
}
