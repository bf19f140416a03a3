// What each library provides: one piece of an operation, computed on the calling thread.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/interface.h"
#include "compiler/runtime/libraries/piece.h"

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

// A thread's OpenMP settings as they were, and MKL's.
struct WhetThreadCounts {
  int openmp[2];
  int mkl;
};

// The first member of a struct that only the backend knows.
struct WhetBackend {
  char version[64];
  // Between these two the library computes on the calling thread alone. So it must be for `prepare`
  // and `run`.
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

// The rest is for the backends.

struct WhetBackend* WhetOpenDnnl(whet_status* status);
struct WhetBackend* WhetOpenBlas(whet_status* status);

// Returns false.
__attribute__((format(printf, 2, 3))) bool WhetBackendFail(whet_status* status, const char* format,
                                                           ...);
bool WhetOutOfMemory(whet_status* status);

// Aligned to a cache line, and not cleared.
char* WhetAllocateLines(size_t bytes);
size_t WhetWholeLines(size_t bytes);

// How to find a library.
struct WhetSearch {
  const char* variable;      // Of the environment. If it is set, it names the only file to try.
  const char* const* files;  // In order of preference, ending in null.
  const char* advice;        // What is needed and how to install it.
};
// A handle from dlopen. The library stays loaded for good, since few can be unloaded safely.
void* WhetLoadLibrary(const struct WhetSearch* search, whet_status* status);
// Stores the function's address in the pointer at `field`, and says whether there is one.
bool WhetFindFunction(void* library, const char* name, void* field);

// OpenMP keeps its number of threads for each calling thread. A library calls the program's OpenMP
// if there is one, and otherwise its own, so both are set.
struct WhetOpenMp {
  int (*get[2])(void);
  void (*set[2])(int);
};
bool WhetFindOpenMp(void* library, struct WhetOpenMp* openmp);
void WhetConfineOpenMp(const struct WhetOpenMp* openmp, struct WhetThreadCounts* before);
void WhetUnconfineOpenMp(const struct WhetOpenMp* openmp, const struct WhetThreadCounts* before);

#ifdef __cplusplus
}
#endif
