// What the files that implement interface.h share. They work from the tables of the one model that
// they are linked with. Inside compiled models only.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "compiler/runtime/checks.h"
#include "compiler/runtime/frame.h"
#include "compiler/runtime/interface.h"

#define WHET_EXPORTED __attribute__((visibility("default")))

extern const struct WhetTables kWhetTables __attribute__((visibility("hidden")));
static const whet_descriptor* const kDescriptor = &kWhetTables.descriptor;

// In every version both handles begin with their library's tables, by which another library's
// functions know to refuse them.
struct whet_model {
  const struct WhetTables* tables;
  const char* packed;
  struct WhetPool* pool;
  struct WhetLibraries* libraries;
  int threads;
  atomic_int contexts;
};

struct whet_context {
  const struct WhetTables* tables;
  whet_model* model;
  struct WhetFrame frame;
  struct WhetLibraryContext* libraries;
  int64_t* step_ns;
  bool evaluated;  // The formulas' values follow from the symbols'.
  bool bound;      // The frame follows from the values and the bases.
  int64_t values[];
};

static inline whet_status WhetSuccess(void) {
  return (whet_status){.struct_size = sizeof(whet_status)};
}

// As those of checks.h, these return true, or fill `status` and return false.

static inline bool WhetCheckNotNull(const void* pointer, const char* name, whet_status* status) {
  if (!pointer) WhetFail(status, WHET_INVALID_ARGUMENT, "`%s` is null", name);
  return pointer != NULL;
}

static inline bool WhetCheckHandle(const void* handle, const char* name, whet_status* status) {
  if (!WhetCheckNotNull(handle, name, status)) return false;
  return *(const struct WhetTables* const*)handle == &kWhetTables ||
         WhetFail(status, WHET_INVALID_ARGUMENT, "`%s` does not belong to %s", name,
                  kDescriptor->name);
}

static inline bool WhetRunFrame(struct WhetFrame* frame, int64_t* step_ns, whet_status* status) {
  const struct WhetStep* failed = WhetFrameRun(frame, step_ns);
  return !failed || WhetFail(status, WHET_INDEX_OUT_OF_RANGE, "an index is out of range in %s",
                             failed->description);
}
