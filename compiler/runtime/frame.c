#include "compiler/runtime/frame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "compiler/runtime/checks.h"

static int64_t FirstSegment(const struct WhetRoutine* routine) {
  return kWhetFirstTensor + routine->tensor_count;
}

static bool IsOnDevice(const struct WhetFrame* frame, int64_t segment) {
  const struct WhetRoutine* routine = frame->routine;
  return segment < routine->segment_count &&
         segment >= routine->segment_count - routine->device_segment_count;
}

static void ReleaseOnDevice(struct WhetFrame* frame, struct WhetMapping* memory) {
  whet_status ignored;
  if (memory->data) frame->tables->device->resize(frame->device, memory, 0, &ignored);
}

// Gives back all that has grown. An empty segment has the arena's address, so none is ever null.
static void ResetSegments(struct WhetFrame* frame) {
  const struct WhetRoutine* routine = frame->routine;
  for (int64_t i = 0; i <= routine->segment_count; ++i) {
    if (IsOnDevice(frame, i)) {
      ReleaseOnDevice(frame, &frame->segments[i]);
    } else {
      WhetMappingRelease(&frame->segments[i]);
    }
    frame->bases[FirstSegment(routine) + i] = frame->arena.data;
  }
  frame->team.scratch = frame->arena.data + routine->arena_bytes;
  frame->team.scratch_stride = routine->scratch_bytes;
  frame->segment_bytes = 0;
  ++frame->epoch;
}

bool WhetFrameInit(struct WhetFrame* frame, const struct WhetRoutine* routine,
                   struct WhetPool* pool, int threads) {
  // One more of each, since calloc may return null for none.
  size_t argument_count = 1;
  size_t size_count = 1;
  for (int64_t s = 0; s < routine->step_count; ++s) {
    argument_count += routine->steps[s].argument_count;
    size_count += routine->steps[s].size_count;
  }
  const size_t base_count = FirstSegment(routine) + routine->segment_count + 1;
  *frame = (struct WhetFrame){
      .routine = routine,
      .team = {pool},
      .threads = threads,
      .bases = (char**)calloc(base_count, sizeof *frame->bases),
      .segments = calloc(routine->segment_count + 1, sizeof *frame->segments),
      .bindings = calloc(routine->step_count + 1, sizeof *frame->bindings),
      .arguments = (void**)calloc(argument_count, sizeof *frame->arguments),
      .sizes = calloc(size_count, sizeof *frame->sizes),
  };
  const size_t bytes = routine->arena_bytes + threads * routine->scratch_bytes;
  if (!frame->bases || !frame->segments || !frame->bindings || !frame->arguments || !frame->sizes ||
      !WhetMappingGrow(&frame->arena, bytes, /*keep=*/false, 0)) {
    return false;
  }
  frame->bases[kWhetArena] = frame->arena.data;
  ResetSegments(frame);
  void** arguments = frame->arguments;
  int64_t* sizes = frame->sizes;
  for (int64_t s = 0; s < routine->step_count; ++s) {
    frame->bindings[s].call = (struct WhetCall){.arguments = arguments,
                                                .sizes = sizes,
                                                .parallel_for = WhetParallelFor,
                                                .pool = &frame->team};
    arguments += routine->steps[s].argument_count;
    sizes += routine->steps[s].size_count;
  }
  return true;
}

void WhetFrameRelease(struct WhetFrame* frame) {
  if (frame->arena.data) ResetSegments(frame);
  WhetMappingRelease(&frame->arena);
  ReleaseOnDevice(frame, &frame->device_arena);
  free((void*)frame->bases);
  free(frame->segments);
  free(frame->bindings);
  free((void*)frame->arguments);
  free(frame->sizes);
}

static bool FailForSize(const struct WhetStep* step, whet_status* status) {
  return WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                  "at these sizes a tensor would be over the limit of 1 TiB, in %s",
                  step->description);
}

static bool GrowSegment(struct WhetFrame* frame, const struct WhetStep* step, int64_t number,
                        uint64_t bytes, bool keep, whet_status* status) {
  struct WhetMapping* segment = &frame->segments[number];
  const uint64_t others = frame->segment_bytes - segment->bytes;
  if (others + bytes > frame->limits.bytes) {
    return WhetFail(status, WHET_OUT_OF_RESOURCES,
                    "at these sizes the run needs %" PRIu64
                    " bytes or more, and the limit "
                    "`max_context_bytes` is %" PRIu64 ", in %s",
                    others + bytes, frame->limits.bytes, step->description);
  }
  // Sizes that creep up must not move it every time. Pages that are not touched cost nothing.
  const uint64_t ample = segment->bytes + segment->bytes / 2;
  if (ample > bytes && others + ample <= frame->limits.bytes / 2) bytes = ample;
  if (IsOnDevice(frame, number)) {  // Only a control step keeps what is there, and none runs here.
    if (!frame->tables->device->resize(frame->device, segment, bytes, status)) return false;
  } else if (!WhetMappingGrow(segment, bytes, keep, number + 1)) {
    return WhetFail(status, WHET_OUT_OF_RESOURCES, "cannot reserve %" PRIu64 " bytes for %s", bytes,
                    step->description);
  }
  frame->segment_bytes = others + bytes;
  frame->bases[FirstSegment(frame->routine) + number] = segment->data;
  ++frame->epoch;
  return true;
}

bool WhetFrameReserve(struct WhetFrame* frame, const struct WhetStep* step, int64_t base,
                      int64_t bytes, bool keep, whet_status* status) {
  if (bytes > WHET_MAX_TENSOR_BYTES) return FailForSize(step, status);
  if (base == kWhetScratch) {
    if (bytes <= frame->team.scratch_stride) return true;
    const int64_t number = frame->routine->segment_count;
    const int64_t stride = (bytes + 63) / 64 * 64;
    if (!GrowSegment(frame, step, number, frame->threads * stride, keep, status)) return false;
    frame->team.scratch = frame->segments[number].data;
    frame->team.scratch_stride = (int64_t)frame->segments[number].bytes / frame->threads / 64 * 64;
    return true;
  }
  const int64_t number = base - FirstSegment(frame->routine);
  return number < 0 || bytes <= (int64_t)frame->segments[number].bytes ||
         GrowSegment(frame, step, number, bytes, keep, status);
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

// Chooses the step's kernel, and makes room for what it writes.
static bool Bind(struct WhetFrame* frame, const struct WhetStep* step, struct WhetBinding* binding,
                 whet_status* status) {
  int64_t* sizes = frame->sizes + (binding->call.sizes - frame->sizes);
  for (int64_t i = 0; i < step->size_count; ++i) {
    sizes[i] = frame->values[step->sizes[i]];
    if (sizes[i] == WHET_OVERFLOW) return FailForSize(step, status);
  }
  const struct WhetChoice* choice = WhetChoose(step, frame->values);
  for (int64_t i = 0; i < choice->room_count; ++i) {
    const struct WhetRoom room = choice->rooms[i];
    if (!WhetFrameReserve(frame, step, room.base, frame->values[room.bytes], false, status)) {
      return false;
    }
  }
  void** arguments = frame->arguments + (binding->call.arguments - frame->arguments);
  for (int64_t i = 0; i < choice->argument_count; ++i) {
    arguments[i] = frame->bases[choice->arguments[i].base] + choice->arguments[i].offset;
  }
  binding->call.shared = frame->bases[step->shared.base] + step->shared.offset;
  binding->kernel = choice->kernel;
  binding->epoch = frame->epoch;
  return true;
}

static bool FailForIndex(const struct WhetStep* step, whet_status* status) {
  return WhetFail(status, WHET_INDEX_OUT_OF_RANGE, "an index is out of range in %s",
                  step->description);
}

static bool RunCall(struct WhetFrame* frame, int64_t number, whet_status* status) {
  const struct WhetStep* step = &frame->routine->steps[number];
  struct WhetBinding* binding = &frame->bindings[number];
  if (binding->epoch != frame->epoch && !Bind(frame, step, binding, status)) return false;
  binding->kernel(&binding->call);
  if (!binding->call.out_of_range) return true;
  binding->call.out_of_range = 0;
  return FailForIndex(step, status);
}

// The device's steps come before whatever the host has done since, so their failure replaces its.
static bool WaitForDevice(struct WhetFrame* frame, whet_status* status) {
  const struct WhetCall* call = NULL;
  if (!frame->device || frame->tables->device->finish(frame->device, &call, status)) return true;
  if (!call) return false;
  *status = (whet_status){.struct_size = sizeof *status};
  const int64_t number = (const struct WhetBinding*)call - frame->bindings;
  return FailForIndex(&frame->routine->steps[number], status);
}

static bool RunSteps(struct WhetFrame* frame, int64_t* step_ns, whet_status* status) {
  frame->counted = step_ns != NULL;
  for (int64_t s = 0; frame->counted && s < frame->routine->step_count; ++s) {
    frame->bindings[s].count = 0;
  }
  int64_t then = step_ns ? WhetNanoseconds() : 0;
  uint64_t turns = 0;
  for (int64_t next = 0; next < frame->routine->step_count;) {
    const int64_t number = next++;
    const struct WhetStep* step = &frame->routine->steps[number];
    if (frame->hook) {
      if (!frame->hook(frame->hook_state, number)) return FailForIndex(step, status);
      if (step_ns) then = WhetNanoseconds();
    }
    if (!(step->kind == kWhetCallStep ? RunCall(frame, number, status)
                                      : WhetRunControl(frame, step, &next, &turns, status))) {
      return false;
    }
    if ((step_ns || frame->hook) && !WaitForDevice(frame, status)) return false;
    if (step_ns) {
      const int64_t now = WhetNanoseconds();
      step_ns[number] += now - then;
      ++frame->bindings[number].count;
      then = now;
    }
  }
  return true;
}

bool WhetFrameRun(struct WhetFrame* frame, int64_t* step_ns, whet_status* status) {
  const bool had_grown = frame->segment_bytes > 0;
  const bool ran = RunSteps(frame, step_ns, status);
  if (WaitForDevice(frame, status) && ran) return true;
  // A run that went astray must not leave the context holding all the memory that it may have.
  if (frame->segment_bytes > 0) ResetSegments(frame);
  if (status->code != WHET_OUT_OF_RESOURCES || !had_grown) return false;
  // Earlier runs may have grown other segments than this one needs.
  *status = (whet_status){.struct_size = sizeof *status};
  return WhetFrameRun(frame, step_ns, status);
}
