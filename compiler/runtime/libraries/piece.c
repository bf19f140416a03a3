#include "compiler/runtime/libraries/piece.h"

#include <math.h>
#include <string.h>

enum {
  kLeastSharedWork = 1 << 15,  // Multiplications or elements. Less is not worth waking a thread.
  kColumnUnit = 16,            // Columns and flat elements are cut at whole vectors.
  kAmpleRowsEach = 32,         // With fewer rows, a thread would mostly wait for weights.
  kAmpleBatchEach = 8,         // With this many, an uneven share of the batch matters little.
};

static int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t Most(int64_t a, int64_t b) { return a < b ? b : a; }
static int64_t Divisor(int64_t a, int64_t b) { return b == 0 ? a : Divisor(b, a % b); }

static int64_t Span(const struct WhetWindow* window) {
  return (window->taps - 1) * window->dilation + 1;
}
// From the first position that is read to the last.
static int64_t Reach(const struct WhetWindow* window) {
  return (window->output - 1) * window->stride + Span(window);
}

int64_t WhetPaddingAfter(const struct WhetWindow* window) {
  return Most(Reach(window) - window->before - window->input, 0);
}

int64_t WhetElementBytes(const struct WhetOperation* operation, int role) {
  return operation->integers && role != kWhetResult ? 1 : 4;
}

// The positions of an image in the dimensions from `first` on.
static int64_t Inputs(const struct WhetWindow* windows, int first) {
  return first == kWhetImageRank ? 1 : windows[first].input * Inputs(windows, first + 1);
}
static int64_t Outputs(const struct WhetWindow* windows, int first) {
  return first == kWhetImageRank ? 1 : windows[first].output * Outputs(windows, first + 1);
}

static int64_t BatchCount(const struct WhetOperation* operation) {
  return operation->batch[0] * operation->batch[1] * operation->batch[2];
}

static int64_t Results(const struct WhetOperation* operation) {
  return operation->columns * (operation->rank ? Outputs(operation->windows, 0) : operation->rows);
}

static bool IsWorthSharing(const struct WhetOperation* operation) {
  double work = (double)(BatchCount(operation) * Results(operation)) * (double)operation->terms /
                (double)Most(operation->groups, 1);
  for (int d = 0; d < kWhetImageRank; ++d) work *= (double)operation->windows[d].taps;
  return work >= kLeastSharedWork;
}

// An image is cut along its outermost dimension, which keeps each piece of the result together.
static bool CutsColumns(const struct WhetOperation* operation, int threads) {
  if (operation->rank) return operation->views[kWhetResult].block < operation->columns;
  if (operation->kind == kWhetSoftmax || operation->kind == kWhetMap) return false;
  return operation->rows < operation->columns && operation->rows < kAmpleRowsEach * threads;
}

// Columns are cut at multiples of this.
static int64_t ColumnUnit(const struct WhetOperation* operation) {
  if (!operation->rank) return kColumnUnit;
  const int64_t block = operation->views[kWhetResult].block;
  if (operation->groups == 1) return block == 1 ? kColumnUnit : block;
  if (operation->views[kWhetSource].block != block) return operation->columns;
  const int64_t results = operation->columns / operation->groups;
  const int64_t sources = operation->terms / operation->groups;
  return results * (block / Divisor(block, Divisor(results, sources)));
}

static int CutDimension(const struct WhetOperation* operation) {
  int d = 0;
  while (d + 1 < kWhetImageRank && operation->windows[d].output == 1) ++d;
  return d;
}

static void KeepColumns(struct WhetOperation* operation, int64_t begin, int64_t end) {
  struct WhetView* views = operation->views;
  views[kWhetWeights].offset += begin * views[kWhetWeights].column_stride;
  views[kWhetBias].offset += begin * views[kWhetBias].column_stride;
  const int64_t plane = operation->rank ? Outputs(operation->windows, 0) : 0;
  views[kWhetAddend].offset += begin * (plane ? plane : views[kWhetAddend].column_stride);
  views[kWhetResult].offset += begin * (plane ? plane : views[kWhetResult].column_stride);
  if (operation->groups > 1) {
    const int64_t results = operation->columns / operation->groups;
    const int64_t sources = operation->terms / operation->groups;
    views[kWhetSource].offset += begin / results * sources * Inputs(operation->windows, 0);
    operation->groups = (end - begin) / results;
    operation->terms = operation->groups * sources;
  }
  operation->columns = end - begin;
}

static void KeepRows(struct WhetOperation* operation, int64_t begin, int64_t end) {
  struct WhetView* views = operation->views;
  if (!operation->rank) {
    for (int role = 0; role < kWhetRoleCount; ++role) {
      if (role != kWhetWeights) views[role].offset += begin * views[role].row_stride;
    }
    operation->rows = end - begin;
    return;
  }
  const int d = CutDimension(operation);
  const int64_t skipped = begin * Outputs(operation->windows, d + 1) * operation->columns;
  views[kWhetAddend].offset += skipped;
  views[kWhetResult].offset += skipped;
  operation->windows[d].before -= begin * operation->windows[d].stride;
  operation->windows[d].output = end - begin;
}

// Drops the rows of the source that are not read. False if the library still cannot take it.
static bool FitInPlace(struct WhetOperation* operation) {
  struct WhetView* source = &operation->views[kWhetSource];
  bool outermost = source->block == operation->terms;
  for (int d = 0; d < kWhetImageRank; ++d) {
    struct WhetWindow* window = &operation->windows[d];
    const int64_t end = Reach(window) - window->before;
    if (outermost) {
      const int64_t skipped = Most(-window->before, 0);
      source->offset += skipped * Inputs(operation->windows, d + 1) * source->block;
      window->input = Least(end, window->input) - skipped;
      window->before += skipped;
    }
    const int64_t padding = Most(window->before, WhetPaddingAfter(window));
    const int64_t unread = window->input + window->before - Reach(window);
    if (window->input < 1 || window->before < 0 || unread >= window->stride ||
        padding >= (operation->views[kWhetFill].argument ? 1 : Span(window))) {
      return false;
    }
    outermost = outermost && window->input == 1;
  }
  return true;
}

static void FitSource(struct WhetPiece* piece) {
  struct WhetOperation fitted = piece->operation;
  if (FitInPlace(&fitted)) {
    piece->operation = fitted;
    return;
  }
  piece->staged = true;
  for (int d = 0; d < kWhetImageRank; ++d) {
    struct WhetWindow* window = &piece->operation.windows[d];
    piece->source_windows[d] = *window;
    window->input = Reach(window);
    window->before = 0;
  }
}

int WhetCut(const struct WhetOperation* operation, const struct WhetOperation* typical, int threads,
            struct WhetPiece* pieces) {
  const int64_t batch = BatchCount(operation);
  if (batch == 0 || Results(operation) == 0) return 0;
  const struct WhetOperation* basis = operation->constant_weights ? typical : operation;
  const bool columns = CutsColumns(basis, threads);
  const bool cuts_constants = columns && operation->constant_weights;
  if (!IsWorthSharing(cuts_constants ? typical : operation)) threads = 1;

  int64_t extent = operation->rows;
  int64_t unit = operation->kind == kWhetMap ? kColumnUnit : 1;
  if (columns) {
    extent = operation->columns;
    unit = ColumnUnit(operation);
  } else if (operation->rank) {
    extent = operation->windows[CutDimension(operation)].output;
  }
  const int64_t units = (extent + unit - 1) / unit;
  int64_t cuts = batch >= kAmpleBatchEach * threads ? 1 : threads / Divisor(batch, threads);
  cuts = Least(cuts_constants ? threads : cuts, units);
  const int64_t shares = Least(threads / cuts, batch);

  for (int64_t i = 0; i < shares * cuts; ++i) {
    const int64_t begin = units * (i % cuts) / cuts * unit;
    const int64_t end = Least(units * (i % cuts + 1) / cuts * unit, extent);
    pieces[i] = (struct WhetPiece){.operation = *operation,
                                   .first_column = columns ? begin : 0,
                                   .first_in_batch = batch * (i / cuts) / shares,
                                   .end_in_batch = batch * (i / cuts + 1) / shares};
    (columns ? KeepColumns : KeepRows)(&pieces[i].operation, begin, end);
    if (operation->rank) FitSource(&pieces[i]);
  }
  return (int)(shares * cuts);
}

struct WhetLines WhetMatrixLines(const struct WhetView* view, int64_t rows, int64_t columns) {
  if (view->column_stride == 1 && view->row_stride >= columns) {
    return (struct WhetLines){rows, columns, view->row_stride, false};
  }
  return (struct WhetLines){columns, rows, view->column_stride, true};
}

struct WhetLines WhetResultLines(const struct WhetOperation* operation) {
  if (operation->rank) return (struct WhetLines){1, Results(operation), Results(operation), false};
  return WhetMatrixLines(&operation->views[kWhetResult], operation->rows, operation->columns);
}

static bool Prefills(const struct WhetOperation* operation, int role) {
  return operation->views[role].argument && (role == kWhetAddend || operation->kind == kWhetGemm);
}

bool WhetIsPrefilled(const struct WhetOperation* operation) {
  return Prefills(operation, kWhetBias) || Prefills(operation, kWhetAddend);
}

static void PrefillLine(float* restrict to, const float* restrict from, int64_t stride,
                        int64_t length, bool add) {
  if (stride == 1 && !add) {
    memcpy(to, from, length * sizeof *to);
  } else if (stride == 1) {
    for (int64_t i = 0; i < length; ++i) to[i] += from[i];
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride] + (add ? to[i] : 0);
  }
}

void WhetPrefill(const struct WhetOperation* operation, char* const* operands) {
  if (!WhetIsPrefilled(operation) && operation->terms > 0) return;
  const struct WhetLines lines = WhetResultLines(operation);
  for (int64_t line = 0; line < lines.count; ++line) {
    float* to = (float*)operands[kWhetResult] + line * lines.stride;
    bool written = false;
    for (int role = kWhetBias; role <= kWhetAddend; ++role) {
      if (!Prefills(operation, role)) continue;
      const struct WhetView* view = &operation->views[role];
      const int64_t across = lines.are_columns ? view->column_stride : view->row_stride;
      const int64_t along = lines.are_columns ? view->row_stride : view->column_stride;
      PrefillLine(to, (const float*)operands[role] + line * across, operation->rank ? 1 : along,
                  lines.length, written);
      written = true;
    }
    if (!written) memset(to, 0, lines.length * sizeof *to);
  }
}

size_t WhetStagedBytes(const struct WhetPiece* piece) {
  const struct WhetOperation* operation = &piece->operation;
  if (!piece->staged) return 0;
  return operation->terms * Inputs(operation->windows, 0) *
         WhetElementBytes(operation, kWhetSource);
}

static void Pad(const struct WhetOperation* operation, const char* fill, char* to, size_t bytes) {
  if (operation->kind != kWhetMaxPool) {
    memset(to, fill ? *fill : 0, bytes);
    return;
  }
  for (size_t i = 0; i < bytes / sizeof(float); ++i) ((float*)to)[i] = -INFINITY;
}

void WhetStage(const struct WhetPiece* piece, char* const* operands, char* staged) {
  const struct WhetOperation* operation = &piece->operation;
  const struct WhetWindow* box = operation->windows;
  const struct WhetWindow* source = piece->source_windows;
  const int64_t block = operation->views[kWhetSource].block;
  const int64_t cell = block * WhetElementBytes(operation, kWhetSource);
  // Of each row of the box, these cells come from the source.
  const int64_t begin = Least(Most(source[2].before, 0), box[2].input);
  const int64_t end = Most(Least(source[2].before + source[2].input, box[2].input), begin);
  const int64_t row_bytes = box[2].input * cell;
  for (int64_t outer = 0; outer < operation->terms / block; ++outer) {
    for (int64_t z = -source[0].before; z < box[0].input - source[0].before; ++z) {
      for (int64_t y = -source[1].before; y < box[1].input - source[1].before; ++y) {
        if (z < 0 || z >= source[0].input || y < 0 || y >= source[1].input || begin == end) {
          Pad(operation, operands[kWhetFill], staged, row_bytes);
        } else {
          const int64_t row = (outer * source[0].input + z) * source[1].input + y;
          const int64_t first = row * source[2].input + begin - source[2].before;
          Pad(operation, operands[kWhetFill], staged, begin * cell);
          memcpy(staged + begin * cell, operands[kWhetSource] + first * cell, (end - begin) * cell);
          Pad(operation, operands[kWhetFill], staged + end * cell, row_bytes - end * cell);
        }
        staged += row_bytes;
      }
    }
  }
}
