// Non-maximum suppression. Each product is a statement of its own, so that none is fused with a
// sum: a box that lies on the threshold gets the same verdict on every CPU.
#include <stdbool.h>

#include "compiler/runtime/opaque/opaque.h"
#include "compiler/runtime/opaque/order.h"

enum { kBoxesInBlock = 16, kScoresAtOnce = 16 };

struct Suppression {
  int64_t batches;
  int64_t classes;
  int64_t boxes;
  int64_t most;  // For each class. No more than `boxes`.
  bool centered;
  bool filtered;  // Whether there is a threshold on scores.
  int64_t pieces;
  int64_t piece_bytes;
};

struct Box {
  float low[2];
  float high[2];
  float area;
};

// Kept boxes, laid out for comparing a candidate with all of them at once. Zeros overlap nothing.
struct BoxBlock {
  float low[2][kBoxesInBlock];
  float high[2][kBoxesInBlock];
  float area[kBoxesInBlock];
};

static struct Suppression SuppressionOf(const struct WhetCall* call) {
  const int64_t* s = call->sizes;
  return (struct Suppression){s[0], s[1], s[2], s[3], s[4] != 0, s[5] != 0, s[6], s[7]};
}

static struct Box BoxOf(const float* numbers, bool centered) {
  struct Box box;
  for (int axis = 0; axis < 2; ++axis) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    const float half = b / 2;
    box.low[axis] = centered ? a - half : (a < b ? a : b);
    box.high[axis] = centered ? a + half : (a < b ? b : a);
  }
  box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
  return box;
}

static inline float SharedSide(const struct Box* box, const struct BoxBlock* block, int axis,
                               int i) {
  const float low = block->low[axis][i];
  const float high = block->high[axis][i];
  return (high < box->high[axis] ? high : box->high[axis]) -
         (low > box->low[axis] ? low : box->low[axis]);
}

static bool OverlapsAny(const struct Box* box, const struct BoxBlock* block, float threshold) {
  int32_t any = 0;
  for (int i = 0; i < kBoxesInBlock; ++i) {
    const float height = SharedSide(box, block, 0, i);
    const float width = SharedSide(box, block, 1, i);
    const float shared = height * width;
    const float ratio = shared / (box->area + block->area[i] - shared);
    any |= -(int32_t)(height > 0) & -(int32_t)(width > 0) & -(int32_t)(ratio > threshold);
  }
  return any != 0;
}

static void KeepBox(const struct Box* box, struct BoxBlock* blocks, int64_t kept) {
  struct BoxBlock* block = &blocks[kept / kBoxesInBlock];
  const int64_t i = kept % kBoxesInBlock;
  if (i == 0) memset(block, 0, sizeof *block);
  for (int axis = 0; axis < 2; ++axis) {
    block->low[axis][i] = box->low[axis];
    block->high[axis][i] = box->high[axis];
  }
  block->area[i] = box->area;
}

static inline bool AnyScoreAbove(const float* scores, float threshold) {
  int32_t any = 0;
  for (int i = 0; i < kScoresAtOnce; ++i) any |= scores[i] > threshold ? -1 : 0;
  return any != 0;
}

// Lists the boxes that score above the threshold, best first, and returns how many they are.
static int64_t RankBoxes(const struct Suppression* job, const float* scores, float threshold,
                         struct Keyed* ranked) {
  int64_t count = 0;
  for (int64_t begin = 0; begin < job->boxes; begin += kScoresAtOnce) {
    const int64_t end = Lesser(begin + kScoresAtOnce, job->boxes);
    const bool whole = end - begin == kScoresAtOnce;
    if (job->filtered && whole && !AnyScoreAbove(scores + begin, threshold)) continue;
    for (int64_t i = begin; i < end; ++i) {
      ranked[count].position = i;
      count += !job->filtered | (scores[i] > threshold);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    ranked[i].key = ~KeyAt(kElementF32, scores, ranked[i].position);
  }
  WhetSortKeyed(ranked, count, ranked + job->boxes);
  return count;
}

// `row` counts the classes of all batches. Its picks go to a stretch of the result that is its own.
static int64_t SuppressInRow(const struct WhetCall* call, const struct Suppression* job,
                             int64_t row, char* memory) {
  const int64_t batch = row / job->classes;
  const float* boxes = (const float*)call->arguments[0] + batch * job->boxes * 4;
  const float* scores = (const float*)call->arguments[1] + row * job->boxes;
  const float* thresholds = call->arguments[2];
  int64_t* pick = (int64_t*)call->arguments[3] + row * job->most * 3;
  struct Keyed* ranked = (struct Keyed*)memory;
  struct BoxBlock* blocks = (struct BoxBlock*)(ranked + 2 * job->boxes);
  const int64_t candidates = RankBoxes(job, scores, thresholds[1], ranked);
  int64_t kept = 0;
  for (int64_t i = 0; i < candidates && kept < job->most; ++i) {
    const struct Box box = BoxOf(boxes + ranked[i].position * 4, job->centered);
    bool overlaps = false;
    for (int64_t b = 0; !overlaps && b * kBoxesInBlock < kept; ++b) {
      overlaps = OverlapsAny(&box, &blocks[b], thresholds[0]);
    }
    if (overlaps) continue;
    KeepBox(&box, blocks, kept++);
    *pick++ = batch;
    *pick++ = row % job->classes;
    *pick++ = ranked[i].position;
  }
  return kept;
}

// The workspace has the memory of each piece, and then the number of picks in each row.
static int64_t* PickCounts(const struct WhetCall* call, const struct Suppression* job) {
  return (int64_t*)(call->shared + job->pieces * job->piece_bytes);
}

static void SuppressInPieces(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const struct Suppression job = SuppressionOf(call);
  const int64_t rows = job.batches * job.classes;
  const int64_t last = PieceBegin(rows, end, job.pieces);
  for (int64_t row = PieceBegin(rows, begin, job.pieces); row < last; ++row) {
    PickCounts(call, &job)[row] =
        SuppressInRow(call, &job, row, call->shared + begin * job.piece_bytes);
  }
}

void WhetOpaqueSuppress(struct WhetCall* call) {
  const struct Suppression job = SuppressionOf(call);
  const int64_t rows = job.batches * job.classes;
  int64_t* picks = call->arguments[3];
  int64_t* total = call->arguments[4];
  *total = 0;
  if (job.most == 0) return;
  ShareOut(call, SuppressInPieces, job.pieces, rows * job.boxes);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = PickCounts(call, &job)[row];
    memmove(picks + *total * 3, picks + row * job.most * 3, count * 3 * sizeof *picks);
    *total += count;
  }
}
