// The steps that are not calls: those that loops, branches and computed sizes are made of.

#include <inttypes.h>
#include <string.h>

#include "compiler/runtime/checks.h"
#include "compiler/runtime/frame.h"
#include "compiler/runtime/sizes.h"

static char* Locate(const struct WhetFrame* frame, struct WhetAddress address) {
  return frame->bases[address.base] + address.offset;
}

static bool RunCopy(struct WhetFrame* frame, const struct WhetStep* step, whet_status* status) {
  const struct WhetCopy* copy = step->control;
  const int64_t* values = frame->values;
  const int64_t offset = values[copy->to_offset];
  if (!WhetFrameReserve(frame, step, copy->to.base, values[copy->room], offset > 0, status)) {
    return false;
  }
  if (values[copy->bytes] <= 0) return true;
  char* to = Locate(frame, copy->to) + offset;
  const char* from = Locate(frame, copy->from) + values[copy->from_offset];
  if (to != from) memcpy(to, from, values[copy->bytes]);
  return true;
}

static bool RunSet(struct WhetFrame* frame, const struct WhetStep* step, whet_status* status) {
  const struct WhetSet* set = step->control;
  int64_t value = frame->values[set->value];
  if (set->load_bytes == 1) value = *Locate(frame, set->from) != 0;
  if (set->load_bytes == sizeof value) memcpy(&value, Locate(frame, set->from), sizeof value);
  if (value < set->lowest || value > set->highest) {
    const bool low = value < set->lowest;
    return WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                    "%.200s is %" PRId64 ", but must be at %s %" PRId64 ", in %s", set->name, value,
                    low ? "least" : "most", low ? set->lowest : set->highest, step->description);
  }
  if (value == frame->values[set->variable]) return true;
  frame->values[set->variable] = value;
  for (int64_t i = 0; i < set->dependent_count; ++i) {
    WhetApplyFormula(frame->tables, set->dependents[i], frame->values);
  }
  frame->epoch += set->rebinds;
  return true;
}

bool WhetRunControl(struct WhetFrame* frame, const struct WhetStep* step, int64_t* next,
                    uint64_t* turns, whet_status* status) {
  if (step->kind == kWhetCopyStep) return RunCopy(frame, step, status);
  if (step->kind == kWhetSetStep) return RunSet(frame, step, status);
  if (step->kind == kWhetCheckStep) return WhetCheckCondition(step->control, frame->values, status);
  const struct WhetJump* jump = step->control;
  if (frame->values[jump->unless] <= 0) {
    *next = jump->target;
    return true;
  }
  *turns += jump->limited;
  return *turns <= frame->limits.turns ||
         WhetFail(status, WHET_TOO_MANY_TURNS,
                  "the limit `max_turns` of %" PRIu64 " turns was reached in %s",
                  frame->limits.turns, step->description);
}
