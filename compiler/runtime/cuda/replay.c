#include "compiler/runtime/cuda/replay.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/cuda/calls.h"

struct WhetSequence {
  struct WhetSequence* next;
  int64_t runs;
  void* graph;  // Null until it is captured, and for good if that fails.
  size_t count;
  int64_t words[];
};

static void DiscardSequences(struct WhetSequence* sequence, const struct WhetCudaApi* cuda) {
  for (struct WhetSequence* next = NULL; sequence; sequence = next) {
    next = sequence->next;
    if (sequence->graph && cuda) cuda->cuGraphExecDestroy(sequence->graph);
    free(sequence);
  }
}

void WhetForgetSequences(struct WhetReplayer* replayer, const struct WhetCudaApi* cuda) {
  DiscardSequences(replayer->sequences, cuda);
  replayer->sequences = NULL;
}

// Moves it to the front, or adds it there. Null if memory is short.
static struct WhetSequence* FindSequence(struct WhetReplayer* replayer,
                                         const struct WhetCudaApi* cuda, const int64_t* words,
                                         size_t count) {
  const size_t bytes = count * sizeof *words;
  struct WhetSequence** link = &replayer->sequences;
  for (int64_t seen = 1; *link; link = &(*link)->next, ++seen) {
    if ((*link)->count == count && !memcmp((*link)->words, words, bytes)) break;
    if (seen < replayer->most_sequences) continue;
    DiscardSequences(*link, cuda);
    *link = NULL;
    break;
  }
  struct WhetSequence* sequence = *link;
  if (sequence) {
    *link = sequence->next;
  } else {
    sequence = malloc(sizeof *sequence + bytes);
    if (!sequence) return NULL;
    *sequence = (struct WhetSequence){.count = count};
    memcpy(sequence->words, words, bytes);
  }
  sequence->next = replayer->sequences;
  return replayer->sequences = sequence;
}

// Nothing runs. Null if it fails, as it may when another part of the program waits for the whole
// device meanwhile.
static void* CaptureSequence(struct WhetStream* stream, bool (*issue)(void*, whet_status*),
                             void* state) {
  const struct WhetCudaApi* cuda = &stream->gpu->cuda;
  if (cuda->cuStreamBeginCapture_v2(stream->handle, kCudaCaptureThreadLocal) != 0) return NULL;
  whet_status ignored;
  stream->capturing = true;
  bool ok = issue(state, &ignored);
  stream->capturing = false;
  void* graph = NULL;
  if (cuda->cuStreamEndCapture(stream->handle, &graph) != 0) return NULL;
  void* executable = NULL;
  ok = ok && cuda->cuGraphInstantiateWithFlags(&executable, graph, 0) == 0;
  cuda->cuGraphDestroy(graph);
  return ok ? executable : NULL;
}

bool WhetReplay(struct WhetReplayer* replayer, struct WhetStream* stream, const int64_t* words,
                size_t count, bool (*issue)(void* state, whet_status* status), void* state,
                whet_status* status) {
  const struct WhetCudaApi* cuda = &stream->gpu->cuda;
  if (replayer->workspace_epoch != stream->workspace_epoch) {
    for (struct WhetSequence* it = replayer->sequences; it; it = it->next) {
      if (!it->graph) continue;
      cuda->cuGraphExecDestroy(it->graph);
      it->graph = NULL;
      it->runs = kWhetDirectRuns;
    }
    replayer->workspace_epoch = stream->workspace_epoch;
  }
  struct WhetSequence* sequence = FindSequence(replayer, cuda, words, count);
  if (sequence && sequence->runs++ == kWhetDirectRuns) {
    sequence->graph = CaptureSequence(stream, issue, state);
  }
  if (!sequence || !sequence->graph) return issue(state, status);
  return WhetCheckCuda(cuda, cuda->cuGraphLaunch(sequence->graph, stream->handle), "launch a graph",
                       status);
}
