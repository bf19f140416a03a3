// Non-maximum suppression. Each product is a statement of its own, so that none is fused with a
// sum: a box that lies on the threshold gets the same verdict on every CPU.
#include <stdbool.h>

#include "compiler/runtime/opaque/floats.h"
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

static inline Floats SharedSides(const struct Box* box, const struct BoxBlock* block, int axis,
                                 int part) {
  const Floats low = LoadFloats(&block->low[axis][part]);
  const Floats high = LoadFloats(&block->high[axis][part]);
  const Floats own_low = SplatFloats(box->low[axis]);
  const Floats own_high = SplatFloats(box->high[axis]);
  return ChooseFloats(high < own_high, high, own_high) - ChooseFloats(low > own_low, low, own_low);
}

static inline bool OverlapsAny(const struct Box* box, const struct BoxBlock* block,
                               float threshold) {
  Mask any = {0};
  for (int part = 0; part < kBoxesInBlock; part += kFloatLanes) {
    const Floats heights = SharedSides(box, block, 0, part);
    const Floats widths = SharedSides(box, block, 1, part);
    const Floats shared = heights * widths;
    const Floats ratios = shared / (box->area + LoadFloats(&block->area[part]) - shared);
    any |= (heights > 0) & (widths > 0) & (ratios > threshold);
  }
  return AnyLane(any);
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
  Mask any = {0};
  for (int i = 0; i < kScoresAtOnce; i += kFloatLanes) any |= LoadFloats(scores + i) > threshold;
  return AnyLane(any);
}

// Lists the boxes that score above the threshold, and returns how many they are.
static int64_t ListCandidates(const struct Suppression* job, const float* scores, float threshold,
                              struct Keyed* candidates) {
  const int64_t boxes = job->boxes;
  const bool filtered = job->filtered;
  int64_t count = 0;
  for (int64_t begin = 0; begin < boxes; begin += kScoresAtOnce) {
    const int64_t end = Lesser(begin + kScoresAtOnce, boxes);
    const bool whole = end - begin == kScoresAtOnce;
    if (filtered && whole && !AnyScoreAbove(scores + begin, threshold)) continue;
    for (int64_t i = begin; i < end; ++i) {
      candidates[count] = (struct Keyed){~KeyAt(kElementF32, scores, i), i};
      count += !filtered | (scores[i] > threshold);
    }
  }
  return count;
}

// The limit is often reached long before the last candidate. So the best few are sorted first, and
// the others only if they are needed. Returns the highest key of those few.
static uint64_t LastKeyOfBest(const struct Keyed* candidates, int64_t count, int64_t most) {
  enum { kSamples = 32, kCandidatesPerPick = 4 };
  const int64_t spacing = count / kSamples;
  if (spacing < kSamples || most * kCandidatesPerPick > count / 2) return UINT64_MAX;
  struct Keyed samples[kSamples];
  for (int i = 0; i < kSamples; ++i) InsertKeyed(samples, i, candidates[i * spacing]);
  return samples[1 + most * kCandidatesPerPick / spacing].key;
}

// Sorts the candidates whose keys are from `first` to `last` into `ranked`, and counts them.
static int64_t RankCandidates(const struct Keyed* candidates, int64_t count, uint64_t first,
                              uint64_t last, struct Keyed* ranked) {
  int64_t taken = 0;
  for (int64_t i = 0; i < count; ++i) {
    ranked[taken] = candidates[i];
    taken += candidates[i].key - first <= last - first;
  }
  WhetSortKeyed(ranked, taken, ranked + taken);
  return taken;
}

// `row` counts the classes of all batches. Its picks go to a stretch of the result that is its own.
static int64_t SuppressInRow(const struct WhetCall* call, const struct Suppression* job,
                             int64_t row, char* memory) {
  const int64_t batch = row / job->classes;
  const float* boxes = (const float*)call->arguments[0] + batch * job->boxes * 4;
  const float* scores = (const float*)call->arguments[1] + row * job->boxes;
  const float* thresholds = call->arguments[2];
  int64_t* pick = (int64_t*)call->arguments[3] + row * job->most * 3;
  struct Keyed* candidates = (struct Keyed*)memory;
  struct Keyed* ranked = candidates + job->boxes;
  struct BoxBlock* blocks = (struct BoxBlock*)(ranked + 2 * job->boxes);
  const int64_t count = ListCandidates(job, scores, thresholds[1], candidates);
  int64_t kept = 0;
  for (uint64_t first = 0, last = LastKeyOfBest(candidates, count, job->most);; last = UINT64_MAX) {
    const int64_t taken = RankCandidates(candidates, count, first, last, ranked);
    for (int64_t i = 0; i < taken && kept < job->most; ++i) {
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
    if (kept == job->most || last == UINT64_MAX) return kept;
    first = last + 1;
  }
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
