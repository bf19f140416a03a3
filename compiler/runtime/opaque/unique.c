// The rows are sorted by their first column, and each run of equal ones by the next column, until
// no run can be split.
#include <stdbool.h>

#include "compiler/runtime/opaque/opaque.h"
#include "compiler/runtime/opaque/order.h"

struct Runs {
  int64_t count;         // Of rows.
  struct Keyed* sorted;  // Followed by as many spare ones.
  bool* starts;          // Whether each of `sorted` differs from the one before it.
};

// Returns whether any rows were still equal.
static bool SplitRuns(const struct Runs* runs, enum Element element, const void* elements,
                      int64_t width, int64_t column) {
  struct Keyed* sorted = runs->sorted;
  bool any = false;
  for (int64_t begin = 0, end = 0; begin < runs->count; begin = end) {
    for (++end; end < runs->count && !runs->starts[end];) ++end;
    if (end - begin == 1) continue;
    any = true;
    for (int64_t i = begin; i < end; ++i) {
      sorted[i].key = KeyAt(element, elements, sorted[i].position * width + column);
    }
    WhetSortKeyed(sorted + begin, end - begin, sorted + runs->count);
    for (int64_t i = begin + 1; i < end; ++i) runs->starts[i] = sorted[i].key != sorted[i - 1].key;
  }
  return any;
}

// Numbers the groups by where they first appear.
static void RenumberGroups(int64_t count, int64_t* firsts, int64_t* groups) {
  for (int64_t row = 0; row < count; ++row) groups[row] = firsts[groups[row]];
  int64_t seen = 0;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t first = groups[row];
    if (first == row) firsts[seen++] = row;
    groups[row] = first == row ? seen - 1 : groups[first];
  }
}

void WhetOpaqueUnique(struct WhetCall* call) {
  const int64_t count = call->sizes[0];
  const int64_t width = call->sizes[1];
  const bool by_value = call->sizes[2] != 0;
  const enum Element element = (enum Element)call->sizes[3];
  int64_t* firsts = call->arguments[1];
  int64_t* members = call->arguments[2];
  int64_t* groups = call->arguments[3];
  int64_t* group_count = call->arguments[4];
  *group_count = 0;
  if (count == 0) return;

  struct Keyed* sorted = (struct Keyed*)call->shared;
  const struct Runs runs = {count, sorted, (bool*)(sorted + 2 * count)};
  for (int64_t row = 0; row < count; ++row) {
    sorted[row].position = row;
    runs.starts[row] = row == 0;
  }
  for (int64_t column = 0; column < width; ++column) {
    if (!SplitRuns(&runs, element, call->arguments[0], width, column)) break;
  }
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (runs.starts[i]) firsts[found++] = sorted[i].position;
    groups[sorted[i].position] = found - 1;
  }
  if (!by_value) RenumberGroups(count, firsts, groups);
  memset(members, 0, found * sizeof *members);
  for (int64_t row = 0; row < count; ++row) ++members[groups[row]];
  *group_count = found;
}
