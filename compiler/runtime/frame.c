#include "compiler/runtime/frame.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
  kHugePage = 2 << 20,
  // Below this, a few TLB entries cover the memory anyway.
  kWorthHugePages = kHugePage / 4,
};

static size_t PaddingToHugePage(uintptr_t offset) { return -offset % kHugePage; }

void WhetAdviseHugePages(const char* start, size_t bytes) {
  const size_t skipped = PaddingToHugePage((uintptr_t)start);
  if (bytes < skipped + kHugePage) return;
  madvise((void*)(start + skipped), (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// Memory is planned for the largest sizes, but only the pages that a run touches become resident.
static char* MapWorkspace(struct WhetFrame* frame, size_t bytes) {
  const bool huge = bytes >= kWorthHugePages;
  if (huge) bytes += PaddingToHugePage(bytes);
  const size_t room = bytes + (huge ? kHugePage : 1);
  char* start =
      mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return NULL;
  frame->mapping = start;
  frame->mapping_bytes = room;
  if (!huge) return start;
  start += PaddingToHugePage((uintptr_t)start);
  WhetAdviseHugePages(start, bytes);
  return start;
}

bool WhetFrameInit(struct WhetFrame* frame, const struct WhetRoutine* routine, size_t tensor_count,
                   struct WhetPool* pool, int threads) {
  // One more of each, since calloc may return null for none.
  *frame = (struct WhetFrame){
      .routine = routine,
      .bases = (char**)calloc(kWhetFirstTensor + tensor_count, sizeof *frame->bases),
      .calls = calloc(routine->step_count + 1, sizeof *frame->calls),
      .kernels = (WhetKernel*)calloc(routine->step_count + 1, sizeof *frame->kernels),
      .arguments = (void**)calloc(routine->argument_count + 1, sizeof *frame->arguments),
      .sizes = calloc(routine->size_count + 1, sizeof *frame->sizes),
  };
  char* arena = MapWorkspace(frame, routine->arena_bytes + threads * routine->scratch_bytes);
  if (!arena || !frame->bases || !frame->calls || !frame->kernels || !frame->arguments ||
      !frame->sizes) {
    return false;
  }
  frame->bases[kWhetArena] = arena;
  frame->team = (struct WhetTeam){pool, arena + routine->arena_bytes, routine->scratch_bytes};
  return true;
}

void WhetFrameRelease(struct WhetFrame* frame) {
  if (frame->mapping) munmap(frame->mapping, frame->mapping_bytes);
  free((void*)frame->bases);
  free(frame->calls);
  free((void*)frame->kernels);
  free((void*)frame->arguments);
  free(frame->sizes);
}

static bool BoxHolds(const int64_t* box, const struct WhetStep* step, const int64_t* values) {
  for (int64_t i = 0; i < step->size_count; ++i) {
    const int64_t size = values[step->sizes[i]];
    if (size < box[2 * i] || size > box[2 * i + 1]) return false;
  }
  return true;
}

const struct WhetChoice* WhetChoose(const struct WhetStep* step, const int64_t* values) {
  const struct WhetChoice* choice = step->choices;
  while (choice->box && !BoxHolds(choice->box, step, values)) ++choice;
  return choice;
}

void WhetFrameBind(struct WhetFrame* frame, const int64_t* values) {
  void** arguments = frame->arguments;
  int64_t* sizes = frame->sizes;
  for (int64_t s = 0; s < frame->routine->step_count; ++s) {
    const struct WhetStep* step = &frame->routine->steps[s];
    for (int64_t i = 0; i < step->size_count; ++i) sizes[i] = values[step->sizes[i]];
    const struct WhetChoice* choice = WhetChoose(step, values);
    for (int64_t i = 0; i < choice->argument_count; ++i) {
      arguments[i] = frame->bases[choice->arguments[i].base] + choice->arguments[i].offset;
    }
    frame->kernels[s] = choice->kernel;
    frame->calls[s] = (struct WhetCall){.arguments = arguments,
                                        .sizes = sizes,
                                        .shared = frame->bases[kWhetArena] + step->shared_offset,
                                        .parallel_for = WhetParallelFor,
                                        .pool = &frame->team};
    arguments += choice->argument_count;
    sizes += step->size_count;
  }
}

const struct WhetStep* WhetFrameRun(struct WhetFrame* frame, int64_t* step_ns) {
  int64_t then = step_ns ? WhetNanoseconds() : 0;
  for (int64_t s = 0; s < frame->routine->step_count; ++s) {
    if (frame->hook) {
      if (!frame->hook(frame->hook_state, s)) return &frame->routine->steps[s];
      if (step_ns) then = WhetNanoseconds();
    }
    struct WhetCall* call = &frame->calls[s];
    frame->kernels[s](call);
    if (call->out_of_range) {
      call->out_of_range = 0;
      return &frame->routine->steps[s];
    }
    if (step_ns) {
      const int64_t now = WhetNanoseconds();
      step_ns[s] += now - then;
      then = now;
    }
  }
  return NULL;
}
