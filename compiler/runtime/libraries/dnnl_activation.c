#include "compiler/runtime/libraries/dnnl_activation.h"

#include <math.h>
#include <string.h>

#include "compiler/runtime/libraries/dnnl_tensors.h"

// Two chunks stay in the first level of cache.
enum { kLongestChunk = 2048 };

static bool IsLimit(const struct WhetOperation* operation) {
  return operation->activation == kWhetRelu || operation->activation == kWhetClip;
}

// Lines that follow each other without a gap count as one.
static struct WhetLines JoinedLines(const struct WhetOperation* operation) {
  const struct WhetLines lines = WhetResultLines(operation);
  if (lines.stride != lines.length) return lines;
  return (struct WhetLines){1, lines.count * lines.length};
}

static int64_t ChunkLength(int64_t left) { return left < kLongestChunk ? left : kLongestChunk; }

bool WhetDnnlPrepareActivation(struct WhetDnnlSteps* steps, const struct WhetOperation* operation) {
  if (operation->activation == kWhetIdentity || IsLimit(operation)) return true;
  const int64_t length = ChunkLength(JoinedLines(operation).length);
  const struct WhetOperation map = {
      .kind = kWhetMap,
      .activation = operation->activation,
      .rows = 1,
      .columns = length,
      .views = {[kWhetSource] = {.row_stride = length}, [kWhetResult] = {.row_stride = length}}};
  void* tensors[kDnnlTensorCount] = {0};
  WhetDnnlDescribe(steps->dnnl, &map, tensors);
  void* choice = WhetDnnlChoose(
      steps->dnnl, &map,
      &(struct WhetDnnlTensors){.source = tensors[kOurSource], .result = tensors[kOurResult]});
  // Scratch starts with a chunk for the library's results, and one for a short last chunk.
  const struct WhetDnnlPlace results = WhetDnnlReserve(steps, 2 * length * sizeof(float));
  const bool ok = WhetDnnlAddStep(steps, choice, (struct WhetDnnlPlace){kWhetSource, 0}, results);
  WhetDnnlFreeChoice(steps->dnnl, choice);
  for (int i = 0; i < kDnnlTensorCount; ++i) WhetDnnlFreeTensor(steps->dnnl, tensors[i]);
  return ok;
}

static inline float Limited(float x, float lowest, float highest) {
  x = x < lowest ? lowest : x;
  return highest < x ? highest : x;
}

static void LimitLine(const struct WhetOperation* operation, const float* from, float* to,
                      int64_t length) {
  const bool relu = operation->activation == kWhetRelu;
  const float lowest = relu ? 0 : (float)operation->lowest;
  const float highest = relu ? INFINITY : (float)operation->highest;
  // In one loop for both, the compiler's test for overlap would keep it from using vectors.
  if (from == to) {
    for (int64_t i = 0; i < length; ++i) to[i] = Limited(to[i], lowest, highest);
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = Limited(from[i], lowest, highest);
  }
}

static bool MapLine(const struct WhetDnnlSteps* steps, const float* from, float* to, int64_t length,
                    char* scratch) {
  const int64_t chunk = ChunkLength(length);
  float* mapped = (float*)scratch;
  for (int64_t done = 0; done < length; done += chunk) {
    const int64_t count = ChunkLength(length - done);
    const float* source = from + done;
    if (count < chunk) {
      memset(mapped + chunk, 0, chunk * sizeof *mapped);
      source = memcpy(mapped + chunk, source, count * sizeof *source);
    }
    char* const bases[] = {[kWhetSource] = (char*)source, [kInScratch] = scratch};
    if (!WhetDnnlRunSteps(steps, bases)) return false;
    for (int64_t i = 0; i < count; ++i) {
      const float y = mapped[i];
      mapped[i] = isnan(source[i]) ? source[i] : y;
    }
    memcpy(to + done, mapped, count * sizeof *to);
  }
  return true;
}

bool WhetDnnlActivate(const struct WhetDnnlSteps* steps, const struct WhetOperation* operation,
                      const float* source, float* result, char* scratch) {
  if (operation->activation == kWhetIdentity) return true;
  const struct WhetLines lines = JoinedLines(operation);
  for (int64_t line = 0; line < lines.count; ++line) {
    const float* from = source + line * lines.stride;
    float* to = result + line * lines.stride;
    if (IsLimit(operation)) {
      LimitLine(operation, from, to, lines.length);
    } else if (!MapLine(steps, from, to, lines.length, scratch)) {
      return false;
    }
  }
  return true;
}
