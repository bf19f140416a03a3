#include "compiler/runtime/libraries/calls.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/backend.h"

// For each call, in each context. A size that has dropped out costs some tens of microseconds if
// the library still has its code, and else milliseconds.
enum { kSizesKept = 64 };

struct WhetLibraries {
  const struct WhetLibraryCall* calls;
  int64_t count;
  int threads;
  struct WhetBackend* backends[kWhetBackendCount];
  pthread_mutex_t preparing;  // Guards the weights.
  struct WhetWeights weights[];
};

// An operation at one size, ready to run.
struct Sized {
  struct Sized* next;
  struct WhetOperation operation;
  int count;
  struct WhetPiece* pieces;
  void* prepared[];
};

struct Slot {
  struct WhetLibraryContext* context;
  int64_t index;
  struct Sized* sizes;  // The most recently used first.
};

struct WhetLibraryContext {
  struct WhetLibraries* libraries;
  void** slots;
  // A stretch for each piece. All calls share it, so that it stays in cache.
  char* scratch;
  size_t scratch_stride;
  atomic_bool failed;
  whet_status failure;
  struct Slot states[];
};

static const struct WhetBackend* BackendOf(const struct WhetLibraries* libraries, int64_t index) {
  return libraries->backends[libraries->calls[index].operation.backend];
}

static void DiscardSizes(const struct WhetBackend* backend, struct Sized* sized) {
  while (sized) {
    struct Sized* next = sized->next;
    for (int i = 0; i < sized->count; ++i) {
      if (sized->prepared[i]) backend->discard(sized->prepared[i]);
    }
    free(sized->pieces);
    free(sized);
    sized = next;
  }
}

// Raises `scratch_bytes` to what a piece needs.
static struct Sized* PrepareSize(struct WhetLibraries* libraries, int64_t index,
                                 const struct WhetOperation* operation, size_t* scratch_bytes,
                                 whet_status* status) {
  const struct WhetBackend* backend = BackendOf(libraries, index);
  struct Sized* sized = calloc(1, sizeof *sized + libraries->threads * sizeof *sized->prepared);
  if (sized) sized->pieces = calloc(libraries->threads, sizeof *sized->pieces);
  if (!sized || !sized->pieces) {
    free(sized);
    WhetOutOfMemory(status);
    return NULL;
  }
  sized->operation = *operation;
  sized->count =
      WhetCut(operation, &libraries->calls[index].operation, libraries->threads, sized->pieces);

  bool ok = true;
  struct WhetThreadCounts before;
  pthread_mutex_lock(&libraries->preparing);
  backend->confine(backend, &before);
  for (int i = 0; ok && operation->terms > 0 && i < sized->count; ++i) {
    size_t bytes = 0;
    sized->prepared[i] =
        backend->prepare(backend, &sized->pieces[i], &libraries->weights[index], &bytes, status);
    ok = sized->prepared[i] != NULL;
    bytes = WhetWholeLines(bytes) + WhetWholeLines(WhetStagedBytes(&sized->pieces[i]));
    if (bytes > *scratch_bytes) *scratch_bytes = bytes;
  }
  backend->unconfine(backend, &before);
  pthread_mutex_unlock(&libraries->preparing);
  if (!ok) DiscardSizes(backend, sized);
  return ok ? sized : NULL;
}

static void DestroyLibraries(struct WhetLibraries* libraries) {
  if (!libraries) return;
  for (int64_t i = 0; i < libraries->count; ++i) {
    const struct WhetBackend* backend = BackendOf(libraries, i);
    for (struct WhetLaidOut *next = NULL, *it = libraries->weights[i].laid_out; it; it = next) {
      next = it->next;
      if (it->layout) backend->forget(backend, it->layout);
      free(it->data);
      free(it);
    }
  }
  for (int i = 0; i < kWhetBackendCount; ++i) {
    if (libraries->backends[i]) libraries->backends[i]->close(libraries->backends[i]);
  }
  pthread_mutex_destroy(&libraries->preparing);
  free(libraries);
}

// Preparing the typical size is what makes a library lay the weights out.
static bool StartCall(struct WhetLibraries* libraries, int64_t index, const char* constants,
                      whet_status* status) {
  const struct WhetLibraryCall* call = &libraries->calls[index];
  struct WhetBackend** backend = &libraries->backends[call->operation.backend];
  if (!*backend) *backend = WhetOpenBackend((int)call->operation.backend, status);
  if (!*backend) return false;
  if (!call->operation.constant_weights) return true;
  libraries->weights[index].plain = constants + call->weights_offset;
  size_t scratch_bytes = 0;
  struct Sized* sized = PrepareSize(libraries, index, &call->operation, &scratch_bytes, status);
  if (!sized) return false;
  DiscardSizes(*backend, sized);
  return true;
}

static struct WhetLibraries* CreateLibraries(const struct WhetLibraryCall* calls, int64_t count,
                                             const char* constants, int threads,
                                             whet_status* status) {
  struct WhetLibraries* made = calloc(1, sizeof *made + count * sizeof *made->weights);
  if (!made) {
    WhetOutOfMemory(status);
    return NULL;
  }
  made->calls = calls;
  made->count = count;
  made->threads = threads;
  pthread_mutex_init(&made->preparing, NULL);
  for (int64_t i = 0; i < count; ++i) {
    if (StartCall(made, i, constants, status)) continue;
    DestroyLibraries(made);
    return NULL;
  }
  return made;
}

// Puts a new size first in the slot.
static bool AddSize(struct Slot* slot, const struct WhetOperation* operation, whet_status* status) {
  struct WhetLibraryContext* context = slot->context;
  const struct WhetBackend* backend = BackendOf(context->libraries, slot->index);
  size_t stride = context->scratch_stride;
  struct Sized* sized = PrepareSize(context->libraries, slot->index, operation, &stride, status);
  if (!sized) return false;
  if (stride > context->scratch_stride || !context->scratch) {
    char* scratch = WhetAllocateLines(stride * context->libraries->threads);
    if (!scratch) {
      DiscardSizes(backend, sized);
      return WhetOutOfMemory(status);
    }
    free(context->scratch);
    context->scratch = scratch;
    context->scratch_stride = stride;
  }
  sized->next = slot->sizes;
  slot->sizes = sized;
  for (int kept = 1; sized->next && kept < kSizesKept; ++kept) sized = sized->next;
  DiscardSizes(backend, sized->next);
  sized->next = NULL;
  return true;
}

static void DestroyLibraryContext(struct WhetLibraryContext* context) {
  if (!context) return;
  for (int64_t i = 0; i < context->libraries->count; ++i) {
    DiscardSizes(BackendOf(context->libraries, i), context->states[i].sizes);
  }
  free(context->scratch);
  free((void*)context->slots);
  free(context);
}

static struct WhetLibraryContext* CreateLibraryContext(struct WhetLibraries* libraries,
                                                       whet_status* status) {
  struct WhetLibraryContext* made =
      calloc(1, sizeof *made + libraries->count * sizeof *made->states);
  if (made) {
    made->libraries = libraries;
    made->slots = (void**)calloc(libraries->count + 1, sizeof *made->slots);
  }
  bool ok = (made && made->slots) || WhetOutOfMemory(status);
  for (int64_t i = 0; ok && i < libraries->count; ++i) {
    made->states[i] = (struct Slot){made, i, NULL};
    made->slots[i] = &made->states[i];
    ok = AddSize(&made->states[i], &libraries->calls[i].operation, status);
  }
  if (!ok) DestroyLibraryContext(made);
  return ok ? made : NULL;
}

static void** SlotsOf(struct WhetLibraryContext* context) { return context->slots; }

static bool TakeFailure(struct WhetLibraryContext* context, whet_status* status) {
  if (!atomic_exchange(&context->failed, false)) return false;
  status->code = context->failure.code;
  memcpy(status->message, context->failure.message, sizeof status->message);
  return true;
}

const struct WhetLibraryFunctions kWhetLibraryFunctions = {
    CreateLibraries,       DestroyLibraries, CreateLibraryContext,
    DestroyLibraryContext, SlotsOf,          TakeFailure};

static bool HasSizes(const struct Sized* sized, const struct WhetLibraryCall* call,
                     const int64_t* sizes) {
  for (int64_t i = 0; i < call->word_count; ++i) {
    const int64_t* words = (const int64_t*)&sized->operation;
    if (words[call->words[i]] != sizes[call->first_size + i]) return false;
  }
  return true;
}

// Puts these sizes first in the slot.
static bool SelectSize(struct Slot* slot, const int64_t* sizes) {
  const struct WhetLibraryCall* call = &slot->context->libraries->calls[slot->index];
  if (HasSizes(slot->sizes, call, sizes)) return true;
  for (struct Sized* before = slot->sizes; before->next; before = before->next) {
    struct Sized* sized = before->next;
    if (!HasSizes(sized, call, sizes)) continue;
    before->next = sized->next;
    sized->next = slot->sizes;
    slot->sizes = sized;
    return true;
  }
  struct WhetOperation operation = call->operation;
  for (int64_t i = 0; i < call->word_count; ++i) {
    ((int64_t*)&operation)[call->words[i]] = sizes[call->first_size + i];
  }
  return AddSize(slot, &operation, &slot->context->failure);
}

static void LocateOperands(const struct WhetOperation* operation, void* const* arguments,
                           int64_t in_batch, char** operands) {
  int64_t position[kWhetBatchRank];
  for (int d = kWhetBatchRank - 1; d >= 0; --d) {
    position[d] = in_batch % operation->batch[d];
    in_batch /= operation->batch[d];
  }
  for (int role = 0; role < kWhetRoleCount; ++role) {
    const struct WhetView* view = &operation->views[role];
    int64_t offset = view->offset;
    for (int d = 0; d < kWhetBatchRank; ++d) offset += position[d] * view->batch_strides[d];
    offset *= WhetElementBytes(operation, role);
    operands[role] = view->argument ? (char*)arguments[view->argument] + offset : NULL;
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): a WhetTask.
static void RunPieces(struct WhetCall* call, int64_t begin, int64_t end, char* unused) {
  (void)unused;
  const struct Slot* slot = *(struct Slot**)call->arguments[0];
  struct WhetLibraryContext* context = slot->context;
  const struct WhetBackend* backend = BackendOf(context->libraries, slot->index);
  struct WhetThreadCounts before;
  backend->confine(backend, &before);
  for (int64_t i = begin; i < end; ++i) {
    const struct WhetPiece* piece = &slot->sizes->pieces[i];
    void* prepared = slot->sizes->prepared[i];
    char* staged = context->scratch + i * context->scratch_stride;
    char* scratch = staged + WhetWholeLines(WhetStagedBytes(piece));
    for (int64_t in_batch = piece->first_in_batch; in_batch < piece->end_in_batch; ++in_batch) {
      char* operands[kWhetRoleCount];
      LocateOperands(&piece->operation, call->arguments, in_batch, operands);
      if (piece->staged) {
        WhetStage(piece, operands, staged);
        operands[kWhetSource] = staged;
      }
      if (!prepared) {
        WhetPrefill(&piece->operation, operands);  // A sum of no terms.
      } else if (!backend->run(prepared, operands, scratch)) {
        context->failed = true;
      }
    }
  }
  backend->unconfine(backend, &before);
}

void WhetLibraryKernel(struct WhetCall* call) {
  struct Slot* slot = *(struct Slot**)call->arguments[0];
  struct WhetLibraryContext* context = slot->context;
  if (SelectSize(slot, call->sizes)) {
    call->parallel_for(call, RunPieces, slot->sizes->count);
    if (!context->failed) return;
    WhetBackendFail(&context->failure, "a call of %s failed, perhaps for lack of memory",
                    BackendOf(context->libraries, slot->index)->version);
  }
  context->failed = true;
  call->out_of_range = 1;
}

const char* WhetLibraryVersion(const struct WhetLibraries* libraries, int backend) {
  return libraries->backends[backend] ? libraries->backends[backend]->version : NULL;
}

void WhetVisitLibraryWeights(struct WhetLibraries* libraries,
                             void (*visit)(void* state, const void* data, size_t bytes),
                             void* state) {
  pthread_mutex_lock(&libraries->preparing);
  for (int64_t i = 0; i < libraries->count; ++i) {
    for (const struct WhetLaidOut* it = libraries->weights[i].laid_out; it; it = it->next) {
      visit(state, it->data, it->bytes);
    }
  }
  pthread_mutex_unlock(&libraries->preparing);
}
