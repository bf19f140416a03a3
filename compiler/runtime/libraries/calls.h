// Runs operations through the libraries that are installed on this machine, in a compiled model and
// in a worker alike. Plain C. Nothing here is linked into a model that calls no library.
//
// A library never starts threads for us. Each operation is cut into one piece for each thread of
// our own pool, and the library computes a piece on the thread that asks.
#pragma once

#include "compiler/runtime/libraries/operation.h"
#include "compiler/runtime/tables.h"

#ifdef __cplusplus
extern "C" {
#endif

struct WhetLibraryCall {
  struct WhetOperation operation;  // At the typical sizes.
  // In a run, the operation's field number words[i] is WhetCall::sizes[first_size + i].
  const int64_t* words;
  int64_t word_count;
  int64_t first_size;
  int64_t weights_offset;  // Of constant weights among the constants, in bytes.
};

extern const struct WhetLibraryFunctions kWhetLibraryFunctions;

// A WhetKernel. It needs no shared or scratch memory, and sets `out_of_range` if it fails. At sizes
// that its context has not seen lately, it first asks the library for new code.
void WhetLibraryKernel(struct WhetCall* call);

// As in "oneDNN 2.6.3". Null for a backend that none of the calls uses.
const char* WhetLibraryVersion(const struct WhetLibraries* libraries, int backend);

// Visits the memory that holds weights in the libraries' own layouts.
void WhetVisitLibraryWeights(struct WhetLibraries* libraries,
                             void (*visit)(void* state, const void* data, size_t bytes),
                             void* state);

#ifdef __cplusplus
}
#endif
