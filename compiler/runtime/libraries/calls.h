// Runs operations through the libraries that are installed on this machine, in a compiled model and
// in a worker alike. Plain C. Nothing here is linked into a model that calls no library.
//
// A library never starts threads for us. Each operation is cut into one piece for each thread of
// our own pool, and the library computes a piece on the thread that asks.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/call.h"
#include "compiler/runtime/interface.h"
#include "compiler/runtime/libraries/operation.h"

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

// The loaded libraries, and the weights as they have laid them out. Safe to share between threads.
struct WhetLibraries;
// What one calling thread needs to run the calls.
struct WhetLibraryContext;

// A table, so that the rest of the runtime can do without this folder. A function that fails fills
// `status`, and those that destroy accept null.
struct WhetLibraryFunctions {
  // Loads the libraries and hands them their weights. `calls` and `constants` outlive the result.
  struct WhetLibraries* (*create)(const struct WhetLibraryCall* calls, int64_t count,
                                  const char* constants, int threads, whet_status* status);
  void (*destroy)(struct WhetLibraries* libraries);
  struct WhetLibraryContext* (*create_context)(struct WhetLibraries* libraries,
                                               whet_status* status);
  void (*destroy_context)(struct WhetLibraryContext* context);
  // An array with a pointer for each call. The address of one is that call's first argument.
  void** (*slots)(struct WhetLibraryContext* context);
  // If the last call failed, says why and returns true.
  bool (*failed)(struct WhetLibraryContext* context, whet_status* status);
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
