#include "compiler/runtime/libraries/non_finite.h"

#include <float.h>
#include <math.h>

// Without an early exit, so that it vectorises.
static bool AllFinite(const float* values, int64_t count) {
  int found = 0;
  for (int64_t i = 0; i < count; ++i) found |= !(fabsf(values[i]) <= FLT_MAX);
  return !found;
}

// Of the window for the output at `at`, from dimension `d` on. `first` is the channel's element at
// the start of those dimensions, which hold `size` elements.
static float WindowMaximum(const struct WhetOperation* operation, const int64_t* at, int d,
                           const float* first, int64_t size) {
  if (d == kWhetImageRank) return *first;
  const struct WhetWindow* window = &operation->windows[d];
  const int64_t step = size / window->input;
  float highest = -INFINITY;
  for (int64_t tap = 0; tap < window->taps; ++tap) {
    const int64_t position = at[d] * window->stride + tap * window->dilation - window->before;
    if (position < 0 || position >= window->input) continue;
    const float value = WindowMaximum(operation, at, d + 1, first + position * step, step);
    if (highest < value || (operation->keeps_nan && isnan(value))) highest = value;
  }
  return highest;
}

static void RestoreMaxPool(const struct WhetOperation* operation, const float* source,
                           float* result) {
  const struct WhetWindow* windows = operation->windows;
  const int64_t block = operation->views[kWhetSource].block;
  const int64_t images = operation->terms / block;
  const int64_t size = windows[0].input * windows[1].input * windows[2].input * block;
  if (AllFinite(source, images * size)) return;
  for (const float* image = source; image < source + images * size; image += size) {
    for (int64_t z = 0; z < windows[0].output; ++z) {
      for (int64_t y = 0; y < windows[1].output; ++y) {
        for (int64_t x = 0; x < windows[2].output; ++x) {
          const int64_t at[] = {z, y, x};
          for (int64_t c = 0; c < block; ++c)
            *result++ = WindowMaximum(operation, at, 0, image + c, size);
        }
      }
    }
  }
}

// A row is all NaN unless its highest element is finite.
static void RestoreSoftmax(const struct WhetOperation* operation, const float* source,
                           float* result) {
  const int64_t stride = operation->views[kWhetSource].column_stride;
  const int64_t size = operation->columns * stride;
  if (AllFinite(source, operation->rows * size)) return;
  for (int64_t row = 0; row < operation->rows * stride; ++row) {
    const int64_t first = row / stride * size + row % stride;
    int spoilt = 0;
    int finite = 0;
    for (int64_t i = first; i < first + size; i += stride) {
      spoilt |= !(source[i] <= FLT_MAX);
      finite |= source[i] >= -FLT_MAX;
    }
    if (finite && !spoilt) continue;
    for (int64_t i = first; i < first + size; i += stride) result[i] = NAN;
  }
}

void WhetRestoreNonFinite(const struct WhetOperation* operation, const float* source,
                          float* result) {
  if (operation->kind == kWhetMaxPool) RestoreMaxPool(operation, source, result);
  if (operation->kind == kWhetSoftmax) RestoreSoftmax(operation, source, result);
}
