// What each library provides: one piece of an operation, computed on the calling thread.
#pragma once

#include "compiler/runtime/libraries/piece.h"
#include "compiler/runtime/libraries/support.h"

#ifdef __cplusplus
extern "C" {
#endif

// Some columns of constant weights, in a layout that a library chose. Never changed once listed.
struct WhetLaidOut {
  struct WhetLaidOut* next;
  int64_t first_column;
  int64_t columns;
  char* data;
  size_t bytes;
  // For oneDNN: a memory object that says what the layout is; how many tensors of integers there
  // are, which add up to the weights; and whether those are too small to saturate.
  void* layout;
  int parts;
  bool narrow;
  bool transposed;  // For MKL: whether it was packed for a result that is stored by columns.
};

// The weights of one operation, which all of its pieces and sizes share.
struct WhetWeights {
  const char* plain;  // Null unless they are constant.
  struct WhetLaidOut* laid_out;
};

// The first member of a struct that only the backend knows.
struct WhetBackend {
  char version[64];
  // Between these two the library computes on the calling thread alone. `prepare` and `run` must
  // be called between them.
  void (*confine)(const struct WhetBackend* backend, struct WhetThreadCounts* before);
  void (*unconfine)(const struct WhetBackend* backend, const struct WhetThreadCounts* before);
  // Returns what `run` needs, or null. The piece outlives that. May add to `weights`, so only one
  // thread calls it at a time.
  void* (*prepare)(const struct WhetBackend* backend, const struct WhetPiece* piece,
                   struct WhetWeights* weights, size_t* scratch_bytes, whet_status* status);
  // Takes the address of each role's first element.
  bool (*run)(void* prepared, char* const* operands, char* scratch);
  void (*discard)(void* prepared);
  // Frees a WhetLaidOut's `layout`. Null if there never is one.
  void (*forget)(const struct WhetBackend* backend, void* layout);
  void (*close)(struct WhetBackend* backend);
};

// Null, with a message that says what to install, if the library is missing or of no use.
struct WhetBackend* WhetOpenBackend(int backend, whet_status* status);

// It calls one of these, which the backends define.
struct WhetBackend* WhetOpenDnnl(whet_status* status);
struct WhetBackend* WhetOpenBlas(whet_status* status);

#ifdef __cplusplus
}
#endif
