// What the backends have in common: failures, memory, and loading a library. Called only from C.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/interface.h"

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

// A thread's OpenMP settings as they were, and MKL's.
struct WhetThreadCounts {
  int openmp[2];
  int mkl;
};

// OpenMP keeps its number of threads for each calling thread. A library calls the program's OpenMP
// if there is one, and otherwise its own, so both are set.
struct WhetOpenMp {
  int (*get[2])(void);
  void (*set[2])(int);
};
bool WhetFindOpenMp(void* library, struct WhetOpenMp* openmp);
void WhetConfineOpenMp(const struct WhetOpenMp* openmp, struct WhetThreadCounts* before);
void WhetUnconfineOpenMp(const struct WhetOpenMp* openmp, const struct WhetThreadCounts* before);
