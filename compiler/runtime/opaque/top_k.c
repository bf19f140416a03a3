// A row is read once, and only elements that beat the k-th best so far are looked at again. They
// are inserted among the best if k is small. Otherwise they collect until a sort cuts them back to
// k.
#include <stdbool.h>

#include "compiler/runtime/opaque/floats.h"
#include "compiler/runtime/opaque/opaque.h"
#include "compiler/runtime/opaque/order.h"

enum { kMostKeptSorted = 32, kSkippedAtOnce = 16 };

struct Selection {
  int64_t rows;
  int64_t length;
  int64_t k;
  bool largest;
  enum Element element;
  int64_t pieces;
  int64_t room;  // For candidates: more than k, or the whole row.
};

static struct Selection SelectionOf(const struct WhetCall* call) {
  const int64_t* s = call->sizes;
  return (struct Selection){s[0], s[1], s[2], s[3] != 0, (enum Element)s[4], s[5], s[6]};
}

// Whether none of the floats beats `bound`. It is false if there is a NaN.
static inline bool NoneBeats(const float* block, float bound, bool largest) {
  const float sign = largest ? 1.0F : -1.0F;
  Mask beaten = {0};
  for (int i = 0; i < kSkippedAtOnce; i += kFloatLanes) {
    beaten |= ~(LoadFloats(block + i) * sign <= bound * sign);
  }
  return !AnyLane(beaten);
}

WHET_SPECIALIZED struct Keyed Candidate(enum Element element, const struct Selection* selection,
                                        const void* row, int64_t position) {
  const uint64_t key = KeyAt(element, row, position);
  return (struct Keyed){selection->largest ? ~key : key, position};
}

// Leaves the k best at the start of `best`, in order.
WHET_SPECIALIZED void SelectInRow(enum Element element, const struct Selection* selection,
                                  const void* row, struct Keyed* best) {
  const int64_t k = selection->k;
  const int64_t length = selection->length;
  const bool inserts = k <= kMostKeptSorted;
  struct Keyed* spare = best + selection->room;
  const int64_t first = inserts ? k : selection->room;
  for (int64_t i = 0; i < first; ++i) best[i] = Candidate(element, selection, row, i);
  WhetSortKeyed(best, first, spare);
  int64_t count = k;
  for (int64_t begin = first; begin < length; begin += kSkippedAtOnce) {
    if (element == kElementF32 && begin + kSkippedAtOnce <= length) {
      const float* floats = row;
      if (NoneBeats(floats + begin, floats[best[k - 1].position], selection->largest)) continue;
    }
    for (int64_t i = begin; i < Lesser(begin + kSkippedAtOnce, length); ++i) {
      const struct Keyed candidate = Candidate(element, selection, row, i);
      if (candidate.key >= best[k - 1].key) continue;
      if (inserts) {
        InsertKeyed(best, k - 1, candidate);
        continue;
      }
      best[count++] = candidate;
      if (count < selection->room) continue;
      WhetSortKeyed(best, count, spare);
      count = k;
    }
  }
  if (count > k) WhetSortKeyed(best, count, spare);
}

static void SelectInPieces(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const struct Selection selection = SelectionOf(call);
  const int64_t row_bytes = selection.length * ElementBytes(selection.element);
  struct Keyed* best = (struct Keyed*)call->shared + begin * 2 * selection.room;
  const int64_t last = PieceBegin(selection.rows, end, selection.pieces);
  for (int64_t r = PieceBegin(selection.rows, begin, selection.pieces); r < last; ++r) {
    const char* row = (const char*)call->arguments[0] + r * row_bytes;
    if (selection.element == kElementF32) {
      SelectInRow(kElementF32, &selection, row, best);
    } else {
      SelectInRow(selection.element, &selection, row, best);
    }
    int64_t* positions = (int64_t*)call->arguments[1] + r * selection.k;
    for (int64_t i = 0; i < selection.k; ++i) positions[i] = best[i].position;
  }
}

void WhetOpaqueTopK(struct WhetCall* call) {
  const struct Selection selection = SelectionOf(call);
  if (selection.k > selection.length) {
    call->out_of_range = 1;
  } else if (selection.k > 0) {
    ShareOut(call, SelectInPieces, selection.pieces,
             selection.rows * (selection.length + 20 * selection.k));
  }
}
