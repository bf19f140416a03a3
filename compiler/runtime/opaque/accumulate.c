// Running sums and products. Totals of f32 are kept in f64, and sums of f64 are compensated, so the
// error of a sum does not grow with its length.
#include <math.h>
#include <stdbool.h>

#include "compiler/runtime/opaque/common.h"
#include "compiler/runtime/opaque/opaque.h"

enum { kStripColumns = 512 };

// Neighbouring columns that are accumulated together. Offsets and steps count elements.
struct Strip {
  const void* x;
  void* y;
  int64_t start;
  int64_t step;
  int64_t length;
  int64_t columns;
  bool exclusive;
};

WHET_SPECIALIZED void TakeTerm(enum Element element, bool product, const void* x, int64_t at,
                               double* real, double* lost, uint64_t* integer) {
  if (element == kElementI32 || element == kElementI64) {
    const uint64_t term =
        element == kElementI32 ? ((const uint32_t*)x)[at] : ((const uint64_t*)x)[at];
    *integer = product ? *integer * term : *integer + term;
    return;
  }
  const double term = element == kElementF32 ? ((const float*)x)[at] : ((const double*)x)[at];
  const double total = product ? *real * term : *real + term;
  if (element == kElementF64 && !product) {
    const double taken = total - *real;
    *lost += (*real - (total - taken)) + (term - taken);
  }
  *real = total;
}

WHET_SPECIALIZED void PutTotal(enum Element element, bool product, void* y, int64_t at,
                               const double* real, const double* lost, const uint64_t* integer) {
  if (element == kElementI32) ((uint32_t*)y)[at] = (uint32_t)*integer;
  if (element == kElementI64) ((uint64_t*)y)[at] = *integer;
  if (element == kElementF32) ((float*)y)[at] = (float)*real;
  // What was lost is NaN once the total is not finite.
  if (element == kElementF64) ((double*)y)[at] = product || isnan(*lost) ? *real : *real + *lost;
}

WHET_SPECIALIZED void AccumulateColumns(enum Element element, bool product, struct Strip strip,
                                        int64_t columns) {
  double real[kStripColumns];
  double lost[kStripColumns];
  uint64_t integer[kStripColumns];
  for (int64_t j = 0; j < columns; ++j) {
    real[j] = product ? 1 : 0;
    lost[j] = 0;
    integer[j] = product ? 1 : 0;
    if (!strip.exclusive) continue;
    PutTotal(element, product, strip.y, strip.start + j, &real[j], &lost[j], &integer[j]);
  }
  const int64_t delay = strip.exclusive ? strip.step : 0;
  int64_t at = strip.start;
  for (int64_t i = strip.exclusive ? 1 : 0; i < strip.length; ++i, at += strip.step) {
    for (int64_t j = 0; j < columns; ++j) {
      TakeTerm(element, product, strip.x, at + j, &real[j], &lost[j], &integer[j]);
      PutTotal(element, product, strip.y, at + delay + j, &real[j], &lost[j], &integer[j]);
    }
  }
}

// The total of a single column stays in a register.
WHET_SPECIALIZED void AccumulateStrip(enum Element element, bool product, struct Strip strip) {
  if (product && strip.columns == 1) AccumulateColumns(element, true, strip, 1);
  if (product && strip.columns > 1) AccumulateColumns(element, true, strip, strip.columns);
  if (!product && strip.columns == 1) AccumulateColumns(element, false, strip, 1);
  if (!product && strip.columns > 1) AccumulateColumns(element, false, strip, strip.columns);
}

static int64_t StripsAcross(int64_t inner) { return (inner + kStripColumns - 1) / kStripColumns; }

static void AccumulateStrips(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const int64_t length = call->sizes[1];
  const int64_t inner = call->sizes[2];
  const bool product = call->sizes[3] != 0;
  const bool reverse = call->sizes[5] != 0;
  const enum Element element = (enum Element)call->sizes[6];
  for (int64_t item = begin; item < end; ++item) {
    const int64_t outer = item / StripsAcross(inner);
    const int64_t column = item % StripsAcross(inner) * kStripColumns;
    const struct Strip strip = {
        .x = call->arguments[0],
        .y = call->arguments[1],
        .start = (outer * length + (reverse ? length - 1 : 0)) * inner + column,
        .step = reverse ? -inner : inner,
        .length = length,
        .columns = Lesser(kStripColumns, inner - column),
        .exclusive = call->sizes[4] != 0};
    if (element == kElementF32) AccumulateStrip(kElementF32, product, strip);
    if (element == kElementF64) AccumulateStrip(kElementF64, product, strip);
    if (element == kElementI32) AccumulateStrip(kElementI32, product, strip);
    if (element == kElementI64) AccumulateStrip(kElementI64, product, strip);
  }
}

void WhetOpaqueAccumulate(struct WhetCall* call) {
  const int64_t outer = call->sizes[0];
  const int64_t length = call->sizes[1];
  const int64_t inner = call->sizes[2];
  if (length == 0) return;
  ShareOut(call, AccumulateStrips, outer * StripsAcross(inner), outer * length * inner);
}
