#include "compiler/runtime/libraries/support.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBackendLineBytes = 64 };

bool WhetBackendFail(whet_status* status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(status->message, sizeof status->message, format, arguments);
  va_end(arguments);
  status->code = WHET_BACKEND_FAILED;
  return false;
}

bool WhetOutOfMemory(whet_status* status) {
  WhetBackendFail(status, "there is too little memory for a library's weights and scratch");
  status->code = WHET_OUT_OF_RESOURCES;
  return false;
}

size_t WhetWholeLines(size_t bytes) { return bytes + -bytes % kBackendLineBytes; }

// With a line to spare, since some kernels read whole vectors at the end.
char* WhetAllocateLines(size_t bytes) {
  return aligned_alloc(kBackendLineBytes, WhetWholeLines(bytes) + kBackendLineBytes);
}

void* WhetLoadLibrary(const struct WhetSearch* search, whet_status* status) {
  const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  const char* named = secure_getenv(search->variable);
  if (named && *named) {
    void* library = dlopen(named, flags);
    if (library) return library;
    WhetBackendFail(status, "%s. %s is set, but %.250s", search->advice, search->variable,
                    dlerror());
    return NULL;
  }
  for (const char* const* file = search->files; *file; ++file) {
    void* library = dlopen(*file, flags);
    if (library) return library;
  }
  WhetBackendFail(status, "%s, or set %s to its file (%.200s)", search->advice, search->variable,
                  dlerror());
  return NULL;
}

bool WhetFindFunction(void* library, const char* name, void* field) {
  void* address = dlsym(library, name);
  memcpy(field, (const void*)&address, sizeof address);
  return address != NULL;
}

bool WhetFindOpenMp(void* library, struct WhetOpenMp* openmp) {
  void* const places[] = {library, RTLD_DEFAULT};
  for (int i = 0; i < 2; ++i) {
    if (!WhetFindFunction(places[i], "omp_get_max_threads", (void*)&openmp->get[i]) ||
        !WhetFindFunction(places[i], "omp_set_num_threads", (void*)&openmp->set[i])) {
      openmp->get[i] = NULL;
    }
  }
  return openmp->get[0] || openmp->get[1];
}

void WhetConfineOpenMp(const struct WhetOpenMp* openmp, struct WhetThreadCounts* before) {
  for (int i = 0; i < 2; ++i) {
    before->openmp[i] = openmp->get[i] ? openmp->get[i]() : 1;
    if (before->openmp[i] != 1) openmp->set[i](1);
  }
}

void WhetUnconfineOpenMp(const struct WhetOpenMp* openmp, const struct WhetThreadCounts* before) {
  for (int i = 0; i < 2; ++i) {
    if (before->openmp[i] != 1) openmp->set[i](before->openmp[i]);
  }
}
