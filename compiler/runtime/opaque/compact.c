#include <string.h>

#include "compiler/runtime/opaque/opaque.h"

void WhetOpaqueCompact(struct WhetCall* call) {
  const int64_t length = call->sizes[0];
  const uint8_t* mask = call->arguments[0];
  int64_t* positions = call->arguments[1];
  int64_t count = 0;
  int64_t i = 0;
  // Every position is written, and only those that count are kept: a branch on each would often be
  // mispredicted.
  for (uint64_t words[2]; i + (int64_t)sizeof words <= length; i += sizeof words) {
    memcpy(words, mask + i, sizeof words);
    if ((words[0] | words[1]) == 0) continue;
    for (int j = 0; j < (int)sizeof words; ++j) {
      positions[count] = i + j;
      count += mask[i + j] != 0;
    }
  }
  for (; i < length; ++i) {
    if (mask[i] != 0) positions[count++] = i;
  }
  *(int64_t*)call->arguments[2] = count;
}
