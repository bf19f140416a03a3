// Threads divide the rows of the result among them, so each row takes its updates in their order.
#include <math.h>
#include <string.h>

#include "compiler/runtime/opaque/common.h"
#include "compiler/runtime/opaque/opaque.h"

// As compiler/ir/opaque.h numbers them.
enum Merge { kMergeReplace, kMergeAdd, kMergeMultiply, kMergeMax, kMergeMin };

// Every piece reads all the targets, which only pays beside wide rows.
enum { kScatterPieces = 16, kLeastSharedRowBytes = 256 };

struct Updates {
  const int64_t* targets;
  const char* values;
  char* result;
  int64_t count;
  int64_t width;
  // Only those for this many rows from the first are made.
  uint64_t first_row;
  uint64_t rows;
};

static inline float MergeFloats(enum Merge merge, float a, float b) {
  if (merge == kMergeAdd) return a + b;
  if (merge == kMergeMultiply) return a * b;
  return (merge == kMergeMax ? a < b : b < a) || isnan(b) ? b : a;
}

static inline double MergeDoubles(enum Merge merge, double a, double b) {
  if (merge == kMergeAdd) return a + b;
  if (merge == kMergeMultiply) return a * b;
  return (merge == kMergeMax ? a < b : b < a) || isnan(b) ? b : a;
}

static inline int64_t MergeIntegers(enum Merge merge, int64_t a, int64_t b) {
  if (merge == kMergeAdd) return (int64_t)((uint64_t)a + (uint64_t)b);
  if (merge == kMergeMultiply) return (int64_t)((uint64_t)a * (uint64_t)b);
  return (merge == kMergeMax ? a < b : b < a) ? b : a;
}

WHET_SPECIALIZED void MergeElement(enum Element element, enum Merge merge, void* to,
                                   const void* from) {
  if (element == kElementF32) {
    *(float*)to = MergeFloats(merge, *(float*)to, *(const float*)from);
  } else if (element == kElementF64) {
    *(double*)to = MergeDoubles(merge, *(double*)to, *(const double*)from);
  } else if (element == kElementI32) {
    *(int32_t*)to = (int32_t)MergeIntegers(merge, *(int32_t*)to, *(const int32_t*)from);
  } else {
    *(int64_t*)to = MergeIntegers(merge, *(int64_t*)to, *(const int64_t*)from);
  }
}

WHET_SPECIALIZED void MergeRows(enum Element element, enum Merge merge, struct Updates updates) {
  const int64_t bytes = ElementBytes(element);
  for (int64_t i = 0; i < updates.count; ++i) {
    if (updates.targets[i] - updates.first_row >= updates.rows) continue;
    char* restrict to = updates.result + updates.targets[i] * updates.width * bytes;
    const char* restrict from = updates.values + i * updates.width * bytes;
    if (updates.width == 1) {
      MergeElement(element, merge, to, from);
      continue;
    }
    for (int64_t j = 0; j < updates.width; ++j) {
      MergeElement(element, merge, to + j * bytes, from + j * bytes);
    }
  }
}

WHET_SPECIALIZED void MergeRowsOf(enum Element element, enum Merge merge, struct Updates updates) {
  if (merge == kMergeAdd) MergeRows(element, kMergeAdd, updates);
  if (merge == kMergeMultiply) MergeRows(element, kMergeMultiply, updates);
  if (merge == kMergeMax) MergeRows(element, kMergeMax, updates);
  if (merge == kMergeMin) MergeRows(element, kMergeMin, updates);
}

WHET_SPECIALIZED void ReplaceRows(int64_t row_bytes, struct Updates updates) {
  for (int64_t i = 0; i < updates.count; ++i) {
    if (updates.targets[i] - updates.first_row >= updates.rows) continue;
    memcpy(updates.result + updates.targets[i] * row_bytes, updates.values + i * row_bytes,
           row_bytes);
  }
}

static void ScatterToPieces(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const int64_t first_row = PieceBegin(call->sizes[0], begin, kScatterPieces);
  const struct Updates updates = {
      .targets = call->arguments[0],
      .values = call->arguments[1],
      .result = call->arguments[2],
      .count = call->sizes[1],
      .width = call->sizes[2],
      .first_row = first_row,
      .rows = PieceBegin(call->sizes[0], end, kScatterPieces) - first_row};
  const int64_t row_bytes = call->sizes[3];
  const enum Merge merge = (enum Merge)call->sizes[4];
  const enum Element element = (enum Element)call->sizes[5];
  if (merge != kMergeReplace) {
    if (element == kElementF32) MergeRowsOf(kElementF32, merge, updates);
    if (element == kElementF64) MergeRowsOf(kElementF64, merge, updates);
    if (element == kElementI32) MergeRowsOf(kElementI32, merge, updates);
    if (element == kElementI64) MergeRowsOf(kElementI64, merge, updates);
  } else if (row_bytes == 4) {
    ReplaceRows(4, updates);
  } else if (row_bytes == 8) {
    ReplaceRows(8, updates);
  } else {
    ReplaceRows(row_bytes, updates);
  }
}

void WhetOpaqueScatter(struct WhetCall* call) {
  const uint64_t rows = call->sizes[0];
  const int64_t count = call->sizes[1];
  const int64_t row_bytes = call->sizes[3];
  const uint64_t* targets = call->arguments[0];
  // The highest bit is set by a target that is negative or past the last row.
  uint64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) outside |= targets[i] | (rows - 1 - targets[i]);
  if (outside >> 63 != 0) {
    call->out_of_range = 1;
  } else if (row_bytes > 0) {
    const int64_t work = row_bytes < kLeastSharedRowBytes ? 0 : count * row_bytes / 16;
    ShareOut(call, ScatterToPieces, kScatterPieces, work);
  }
}
