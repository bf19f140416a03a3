#include "compiler/runtime/libraries/calls.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/backend.h"

// How many sizes stay prepared for each call in each context. Preparing one again takes some tens
// of microseconds if the library still has its code, and else milliseconds.
enum { kSizesKept = 64 };

// Equal operations on the weights at one address share the library's copy of them.
struct SharedWeights {
  struct SharedWeights* next;
  struct WhetOperation operation;
  struct WhetWeights weights;
};

struct WhetLibraries {
  int threads;
  pthread_mutex_t mutex;  // Guards the two below, and the weights in the list.
  struct WhetBackend* backends[kWhetBackendCount];
  struct SharedWeights* weights;
};

// An operation at one size, ready to run.
struct Sized {
  struct Sized* next;
  struct WhetOperation operation;
  int count;
  struct WhetPiece* pieces;
  void* prepared[];
};

// One call in one context.
struct Slot {
  struct WhetLibraryContext* context;
  const struct WhetLibraryCall* call;
  const struct WhetBackend* backend;
  struct WhetWeights* weights;
  struct Sized* sizes;  // The most recently used first.
};

struct WhetLibraryContext {
  struct WhetLibraries* libraries;
  int64_t count;
  void** slots;  // Points to each of the `states`, and lies after them.
  // Each piece has `scratch_stride` bytes of it. All calls share it, so that it stays in cache.
  char* scratch;
  size_t scratch_stride;
  atomic_bool failed;
  whet_status failure;
  struct Slot states[];
};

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
static struct Sized* PrepareSize(const struct Slot* slot, const struct WhetOperation* operation,
                                 size_t* scratch_bytes, whet_status* status) {
  struct WhetLibraries* libraries = slot->context->libraries;
  const struct WhetBackend* backend = slot->backend;
  struct Sized* sized = calloc(1, sizeof *sized + libraries->threads * sizeof *sized->prepared);
  if (sized) sized->pieces = calloc(libraries->threads, sizeof *sized->pieces);
  if (!sized || !sized->pieces) {
    free(sized);
    WhetOutOfMemory(status);
    return NULL;
  }
  sized->operation = *operation;
  sized->count = WhetCut(operation, &slot->call->operation, libraries->threads, sized->pieces);

  bool ok = true;
  struct WhetThreadCounts before;
  pthread_mutex_lock(&libraries->mutex);
  backend->confine(backend, &before);
  for (int i = 0; ok && operation->terms > 0 && i < sized->count; ++i) {
    size_t bytes = 0;
    sized->prepared[i] =
        backend->prepare(backend, &sized->pieces[i], slot->weights, &bytes, status);
    ok = sized->prepared[i] != NULL;
    bytes = WhetWholeLines(bytes) + WhetWholeLines(WhetStagedBytes(&sized->pieces[i]));
    if (bytes > *scratch_bytes) *scratch_bytes = bytes;
  }
  backend->unconfine(backend, &before);
  pthread_mutex_unlock(&libraries->mutex);
  if (!ok) DiscardSizes(backend, sized);
  return ok ? sized : NULL;
}

static void DestroyLibraries(struct WhetLibraries* libraries) {
  if (!libraries) return;
  while (libraries->weights) {
    struct SharedWeights* shared = libraries->weights;
    const struct WhetBackend* backend = libraries->backends[shared->operation.backend];
    for (struct WhetLaidOut *next = NULL, *it = shared->weights.laid_out; it; it = next) {
      next = it->next;
      if (it->layout) backend->forget(backend, it->layout);
      free(it->data);
      free(it);
    }
    libraries->weights = shared->next;
    free(shared);
  }
  for (int i = 0; i < kWhetBackendCount; ++i) {
    if (libraries->backends[i]) libraries->backends[i]->close(libraries->backends[i]);
  }
  pthread_mutex_destroy(&libraries->mutex);
  free(libraries);
}

// Adds them if they are new. Null if memory is short. REQUIRES: the mutex is held.
static struct WhetWeights* FindWeights(struct WhetLibraries* libraries,
                                       const struct WhetOperation* operation, const char* plain) {
  for (struct SharedWeights* it = libraries->weights; it; it = it->next) {
    if (it->weights.plain != plain) continue;
    if (!memcmp((char*)&it->operation, (char*)operation, sizeof *operation)) return &it->weights;
  }
  struct SharedWeights* made = malloc(sizeof *made);
  if (!made) return NULL;
  *made = (struct SharedWeights){libraries->weights, *operation, {plain}};
  libraries->weights = made;
  return &made->weights;
}

// Finds the backend and the weights for the slot's call.
static bool OpenSlot(struct WhetLibraries* libraries, const char* constants, struct Slot* slot,
                     whet_status* status) {
  const struct WhetOperation* operation = &slot->call->operation;
  const char* plain = operation->constant_weights ? constants + slot->call->weights_offset : NULL;
  pthread_mutex_lock(&libraries->mutex);
  struct WhetBackend** backend = &libraries->backends[operation->backend];
  if (!*backend) *backend = WhetOpenBackend((int)operation->backend, status);
  slot->backend = *backend;
  slot->weights = FindWeights(libraries, operation, plain);
  pthread_mutex_unlock(&libraries->mutex);
  return slot->backend && (slot->weights || WhetOutOfMemory(status));
}

static struct WhetLibraries* CreateLibraries(int threads, whet_status* status) {
  struct WhetLibraries* made = calloc(1, sizeof *made);
  if (!made) {
    WhetOutOfMemory(status);
    return NULL;
  }
  made->threads = threads;
  pthread_mutex_init(&made->mutex, NULL);
  return made;
}

// Puts a new size first in the slot.
static bool AddSize(struct Slot* slot, const struct WhetOperation* operation, whet_status* status) {
  struct WhetLibraryContext* context = slot->context;
  const struct WhetBackend* backend = slot->backend;
  size_t stride = context->scratch_stride;
  struct Sized* sized = PrepareSize(slot, operation, &stride, status);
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
  for (int64_t i = 0; i < context->count; ++i) {
    DiscardSizes(context->states[i].backend, context->states[i].sizes);
  }
  free(context->scratch);
  free(context);
}

static struct WhetLibraryContext* CreateLibraryContext(struct WhetLibraries* libraries,
                                                       const struct WhetTables* tables,
                                                       const char* constants, bool lazy,
                                                       whet_status* status) {
  const int64_t count = tables->library_call_count;
  const size_t bytes_each = sizeof(struct Slot) + sizeof(void*);
  struct WhetLibraryContext* made = calloc(1, sizeof *made + count * bytes_each);
  if (made) *made = (struct WhetLibraryContext){libraries, count, (void**)&made->states[count]};
  bool ok = made || WhetOutOfMemory(status);
  for (int64_t i = 0; ok && i < count; ++i) {
    made->states[i] = (struct Slot){made, &tables->library_calls[i]};
    made->slots[i] = &made->states[i];
    // Preparing the typical size is what makes a library lay the weights out.
    ok = OpenSlot(libraries, constants, &made->states[i], status) &&
         (lazy || AddSize(&made->states[i], &tables->library_calls[i].operation, status));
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
  const struct WhetLibraryCall* call = slot->call;
  for (struct Sized** link = &slot->sizes; *link; link = &(*link)->next) {
    struct Sized* sized = *link;
    if (!HasSizes(sized, call, sizes)) continue;
    if (sized == slot->sizes) return true;
    *link = sized->next;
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
  const struct WhetBackend* backend = slot->backend;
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
                    slot->backend->version);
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
  pthread_mutex_lock(&libraries->mutex);
  for (const struct SharedWeights* shared = libraries->weights; shared; shared = shared->next) {
    for (const struct WhetLaidOut* it = shared->weights.laid_out; it; it = it->next) {
      visit(state, it->data, it->bytes);
    }
  }
  pthread_mutex_unlock(&libraries->mutex);
}
