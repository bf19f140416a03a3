// Runs the kernel in a shared library once, with every buffer up against a guard page.
//
//   driver LIBRARY start|end SHARED_BYTES SCRATCH_BYTES SIZE... -- FILE...
//
// Each file holds one argument, and is written back afterwards. Exits with 3 if a lookup failed.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "compiler/runtime/call.h"

enum { kPage = 65536, kMostArguments = 64 };

static int guard_at_end;
static char* scratch;
static size_t scratch_bytes;

static char* Guarded(size_t bytes) {
  const size_t room = (bytes / kPage + 1) * kPage;
  char* start = mmap(NULL, room + 2 * (size_t)kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + kPage, room, PROT_READ | PROT_WRITE) != 0) exit(2);
  memset(start + kPage, 0xff, room);
  return start + kPage + (guard_at_end ? room - bytes : 0);
}

// Backwards, in runs of three, with nothing left in scratch from the run before.
static void ParallelFor(struct WhetCall* call, WhetTask task, int64_t count) {
  for (int64_t end = count; end > 0; end -= 3) {
    memset(scratch, 0xff, scratch_bytes);
    task(call, end > 3 ? end - 3 : 0, end, scratch);
  }
}

int main(int argc, char** argv) {
  void* library = argc > 5 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) return 2;
  guard_at_end = strcmp(argv[2], "end") == 0;
  scratch_bytes = strtoull(argv[4], NULL, 10);
  scratch = Guarded(scratch_bytes);

  int64_t sizes[kMostArguments];
  int first_file = 5;
  for (; strcmp(argv[first_file], "--") != 0; ++first_file) {
    sizes[first_file - 5] = strtoll(argv[first_file], NULL, 10);
  }
  ++first_file;
  void* arguments[kMostArguments];
  size_t bytes[kMostArguments];
  FILE* files[kMostArguments];
  for (int i = 0; i < argc - first_file; ++i) {
    files[i] = fopen(argv[first_file + i], "r+b");
    if (files[i] == NULL || fseek(files[i], 0, SEEK_END) != 0) exit(2);
    bytes[i] = (size_t)ftell(files[i]);
    arguments[i] = Guarded(bytes[i]);
    if (fseek(files[i], 0, SEEK_SET) != 0) exit(2);
    if (fread(arguments[i], 1, bytes[i], files[i]) != bytes[i]) exit(2);
  }

  struct WhetCall call = {arguments, sizes, Guarded(strtoull(argv[3], NULL, 10)), ParallelFor, NULL,
                          0,         0};
  ((WhetKernel)dlsym(library, "kernel"))(&call);

  for (int i = 0; i < argc - first_file; ++i) {
    if (fseek(files[i], 0, SEEK_SET) != 0) exit(2);
    if (fwrite(arguments[i], 1, bytes[i], files[i]) != bytes[i] || fclose(files[i]) != 0) exit(2);
  }
  return call.out_of_range ? 3 : 0;
}
