// Cuts an operation into pieces for threads, and does around a library what it cannot do itself.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stddef.h>   // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/libraries/operation.h"

struct WhetPiece {
  // A complete operation. Its images are contiguous, its windows start at or before the
  // first input, and no padding is as wide as a window.
  struct WhetOperation operation;
  int64_t first_column;  // Of the whole operation's.
  int64_t first_in_batch;
  int64_t end_in_batch;
  // If the source cannot be read where it is, a box of it is copied first, padding and all. These
  // are then the windows on the true source.
  bool staged;
  struct WhetWindow source_windows[kWhetImageRank];
};

// Fills at most `threads` pieces and returns their number, which is 0 if the result is empty.
// Constant weights are cut in the same way at every size, as suits the `typical` one.
int WhetCut(const struct WhetOperation* operation, const struct WhetOperation* typical, int threads,
            struct WhetPiece* pieces);

int64_t WhetElementBytes(const struct WhetOperation* operation, int role);

// The padding after the last input.
int64_t WhetPaddingAfter(const struct WhetWindow* window);

// Memory as `count` lines of `length` elements, `stride` apart.
struct WhetLines {
  int64_t count;
  int64_t length;
  int64_t stride;
  bool are_columns;
};
struct WhetLines WhetMatrixLines(const struct WhetView* view, int64_t rows, int64_t columns);
struct WhetLines WhetResultLines(const struct WhetOperation* operation);

// Whether the library is to add its sums to what WhetPrefill leaves in the result.
bool WhetIsPrefilled(const struct WhetOperation* operation);
// Writes the addend and a kWhetGemm's bias to the result, or zeros if there are no terms.
void WhetPrefill(const struct WhetOperation* operation, char* const* operands);

size_t WhetStagedBytes(const struct WhetPiece* piece);
void WhetStage(const struct WhetPiece* piece, char* const* operands, char* staged);
