// What the files that implement interface.h and entry_points.h share.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "compiler/runtime/checks.h"
#include "compiler/runtime/entry_points.h"
#include "compiler/runtime/frame.h"

#define WHET_EXPORTED __attribute__((visibility("default")))

// In every version both handles begin with an address inside their own library, by which another
// library's functions know to refuse them. It is this one.
extern char WhetHandleOwner;

struct whet_model {
  const void* owner;
  const struct WhetTables* tables;
  const char* packed;
  struct WhetShared resources;
  bool borrowed;  // The resources are the caller's, and not the model's own.
  atomic_int contexts;
  struct WhetLimits limits;
};

struct whet_context {
  const void* owner;
  whet_model* model;
  struct WhetFrame frame;
  struct WhetLibraryContext* libraries;
  int64_t* step_ns;
  bool evaluated;    // The formulas' values follow from the symbols', which are allowed.
  bool disjoint;     // The outputs, at these sizes and addresses, overlap nothing.
  bool has_results;  // The memory and the values are as a complete run left them.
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
  return *(const void* const*)handle == &WhetHandleOwner ||
         WhetFail(status, WHET_INVALID_ARGUMENT, "`%s` belongs to another library", name);
}
