// Operations by oneDNN.
//
// It is first offered the tensors as they are. If it has only reference code for those, it chooses
// layouts of its own, and converts to and from them in scratch memory as part of the call.

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/dnnl_api.h"
#include "compiler/runtime/libraries/exact_integers.h"

enum { kMostDnnlSteps = 4, kMostDnnlArguments = 5, kInScratch = kWhetRoleCount };

// At an offset from an operand, or from the start of scratch.
struct DnnlPlace {
  int base;
  size_t offset;
};

struct DnnlStep {
  void* primitive;
  int count;
  struct WhetDnnlArgument arguments[kMostDnnlArguments];
  struct DnnlPlace places[kMostDnnlArguments];
};

struct DnnlPiece {
  const struct WhetDnnl* dnnl;
  const struct WhetOperation* operation;
  void* stream;
  int count;
  struct DnnlStep steps[kMostDnnlSteps];
  const struct WhetLaidOut* weights;
  size_t scratch_bytes;
  struct DnnlPlace sums;  // Of each part of integer weights but the first.
};

// All that describes a piece's tensors. The free ones leave the layout to the library.
enum DnnlTensorId {
  kOurSource,
  kOurWeights,
  kOurBias,
  kOurResult,
  kFreeSource,
  kFreeWeights,
  kFreeResult,
  kDnnlTensorCount
};

static struct DnnlPlace Reserve(struct DnnlPiece* piece, size_t bytes) {
  const struct DnnlPlace place = {kInScratch, piece->scratch_bytes};
  piece->scratch_bytes += WhetWholeLines(bytes);
  return place;
}

static bool AddArgument(struct DnnlPiece* piece, int role, const void* tensor,
                        struct DnnlPlace place) {
  struct DnnlStep* step = &piece->steps[piece->count - 1];
  void* memory = NULL;
  if (piece->dnnl->api.memory_create(&memory, tensor, piece->dnnl->engine, NULL) != 0) return false;
  step->arguments[step->count] = (struct WhetDnnlArgument){role, memory};
  step->places[step->count++] = place;
  return true;
}

static bool AddStep(struct DnnlPiece* piece, const void* choice, struct DnnlPlace source,
                    struct DnnlPlace result) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  void* primitive = NULL;
  if (!choice || api->primitive_create(&primitive, choice) != 0) return false;
  piece->steps[piece->count++].primitive = primitive;
  const void* scratchpad = api->primitive_desc_query_md(choice, kDnnlQueryScratchpad, 0);
  const size_t bytes = scratchpad ? api->memory_desc_get_size(scratchpad) : 0;
  const void* from = api->primitive_desc_query_md(choice, kDnnlQuerySource, 0);
  const void* to = api->primitive_desc_query_md(choice, kDnnlQueryResult, 0);
  return AddArgument(piece, kDnnlSource, from, source) &&
         AddArgument(piece, kDnnlResult, to, result) &&
         (bytes == 0 || AddArgument(piece, kDnnlScratchpad, scratchpad, Reserve(piece, bytes)));
}

static bool AddCopy(struct DnnlPiece* piece, const void* from, struct DnnlPlace source,
                    const void* to, struct DnnlPlace result) {
  void* choice =
      WhetDnnlChoose(piece->dnnl, NULL, &(struct WhetDnnlTensors){.source = from, .result = to});
  const bool ok = AddStep(piece, choice, source, result);
  if (choice) piece->dnnl->api.primitive_desc_destroy(choice);
  return ok;
}

// `bases` has one for each role, and then the scratch.
static bool RunSteps(const struct DnnlPiece* piece, char* const* bases) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  for (const struct DnnlStep* step = piece->steps; step < piece->steps + piece->count; ++step) {
    for (int i = 0; i < step->count; ++i) {
      char* data = bases[step->places[i].base] + step->places[i].offset;
      if (api->memory_set_data_handle(step->arguments[i].memory, data) != 0) return false;
    }
    if (api->primitive_execute(step->primitive, piece->stream, step->count, step->arguments) != 0) {
      return false;
    }
  }
  return true;
}

static void ClearSteps(struct DnnlPiece* piece) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  for (struct DnnlStep* step = piece->steps; step < piece->steps + piece->count; ++step) {
    for (int i = 0; i < step->count; ++i) api->memory_destroy(step->arguments[i].memory);
    api->primitive_destroy(step->primitive);
  }
}

// An image with a single block of channels has two names for its layout. It takes the one that the
// other image has, since the library's fast code wants both alike.
static const char* ImageLayout(int rank, int64_t block, int64_t channels, int64_t other_block,
                               int64_t other_channels) {
  const bool as_other = block == other_block && other_block < other_channels;
  if (block == channels && !as_other) return rank == 2 ? "acdb" : "acdeb";
  if (block == 1) return rank == 2 ? "abcd" : "abcde";
  if (block == 8) return rank == 2 ? "aBcd8b" : "aBcde8b";
  return rank == 2 ? "aBcd16b" : "aBcde16b";
}

static void* DescribeImage(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                           bool is_source, int type, bool any_layout) {
  const int rank = (int)operation->rank;
  const int64_t blocks[] = {operation->views[kWhetResult].block,
                            operation->views[kWhetSource].block};
  const int64_t channels[] = {operation->columns, operation->terms};
  const int64_t block = blocks[is_source];
  int64_t dimensions[kDnnlMostDimensions] = {1, channels[is_source]};
  for (int d = 0; d < rank; ++d) {
    const struct WhetWindow* window = &operation->windows[kWhetImageRank - rank + d];
    dimensions[2 + d] = is_source ? window->input : window->output;
  }
  const char* layout =
      ImageLayout(rank, block, dimensions[1], blocks[!is_source], channels[!is_source]);
  // To a pool, blocks of any size are so many images with their channels last.
  if (operation->kind != kWhetConvolution && block > 1) {
    dimensions[0] = dimensions[1] / block;
    dimensions[1] = block;
    layout = ImageLayout(rank, block, block, 0, 0);
  }
  return WhetDnnlTensor(dnnl, type, rank + 2, dimensions, NULL, any_layout ? "any" : layout);
}

static void* DescribeMatrix(const struct WhetDnnl* dnnl, int type, int64_t rows, int64_t columns,
                            int64_t pitch) {
  const int64_t dimensions[kDnnlMostDimensions] = {rows, columns};
  const int64_t strides[kDnnlMostDimensions] = {rows == 1 ? columns : pitch, 1};
  return WhetDnnlTensor(dnnl, type, 2, dimensions, pitch ? strides : NULL, "any");
}

static void* DescribeFilters(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                             int type, bool any_layout) {
  static const char* const kPlain[] = {[4] = "abcd", [5] = "abcde", [6] = "abcdef"};
  int64_t dimensions[kDnnlMostDimensions] = {operation->groups};
  int rank = operation->groups > 1;
  dimensions[rank++] = operation->columns / operation->groups;
  dimensions[rank++] = operation->terms / operation->groups;
  for (int64_t d = kWhetImageRank - operation->rank; d < kWhetImageRank; ++d) {
    dimensions[rank++] = operation->windows[d].taps;
  }
  return WhetDnnlTensor(dnnl, type, rank, dimensions, NULL, any_layout ? "any" : kPlain[rank]);
}

static void DescribeTensors(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                            void** tensors) {
  const struct WhetView* views = operation->views;
  const int source = operation->integers ? kDnnlU8 : kDnnlF32;
  const int weights = operation->integers ? kDnnlI8 : kDnnlF32;
  const int result = operation->integers ? kDnnlI32 : kDnnlF32;
  const int64_t rows = operation->rows;
  const int64_t columns = operation->columns;
  const int64_t terms = operation->kind == kWhetDense ? operation->terms : columns;
  if (operation->rank) {
    tensors[kOurSource] = DescribeImage(dnnl, operation, true, source, false);
    tensors[kOurResult] = DescribeImage(dnnl, operation, false, result, false);
  } else {
    tensors[kOurSource] = DescribeMatrix(dnnl, source, rows, terms, views[kWhetSource].row_stride);
    tensors[kOurResult] =
        DescribeMatrix(dnnl, result, rows, columns, views[kWhetResult].row_stride);
  }
  const bool biased = views[kWhetBias].argument;
  if (operation->kind == kWhetDense) {
    const int64_t pitch = views[kWhetWeights].row_stride;
    tensors[kOurWeights] = DescribeMatrix(dnnl, weights, terms, columns, pitch);
    tensors[kFreeWeights] = DescribeMatrix(dnnl, weights, terms, columns, 0);
    tensors[kFreeSource] = DescribeMatrix(dnnl, source, rows, terms, 0);
    tensors[kFreeResult] = DescribeMatrix(dnnl, result, rows, columns, 0);
    if (biased) tensors[kOurBias] = DescribeMatrix(dnnl, kDnnlF32, 1, columns, columns);
  } else if (operation->kind == kWhetConvolution) {
    const int64_t channels[kDnnlMostDimensions] = {columns};
    tensors[kOurWeights] = DescribeFilters(dnnl, operation, weights, false);
    tensors[kFreeWeights] = DescribeFilters(dnnl, operation, weights, true);
    tensors[kFreeSource] = DescribeImage(dnnl, operation, true, source, true);
    tensors[kFreeResult] = DescribeImage(dnnl, operation, false, result, true);
    if (biased) tensors[kOurBias] = WhetDnnlTensor(dnnl, kDnnlF32, 1, channels, NULL, "a");
  }
}

static const char* NameOfChoice(const struct WhetDnnl* dnnl, const void* choice) {
  const char* name = "";
  dnnl->api.primitive_desc_query(choice, kDnnlQueryName, 0, (void*)&name);
  return name;
}

// A product of matrices for each channel is as bad as reference code.
static bool IsHopeless(const struct WhetOperation* operation, const char* name) {
  const bool depthwise = operation->groups > 1 && operation->groups == operation->terms;
  return strncmp(name, "ref", 3) == 0 || (depthwise && strstr(name, "gemm:"));
}

// Tries our layouts for the source and the result, and then the library's.
static void* ChooseFor(const struct DnnlPiece* piece, void* const* tensors, const void* weights,
                       bool insist) {
  const struct WhetDnnl* dnnl = piece->dnnl;
  const struct WhetDnnlTensors ways[] = {
      {tensors[kOurSource], weights, tensors[kOurBias], tensors[kOurResult]},
      {tensors[kFreeSource], weights, tensors[kOurBias], tensors[kFreeResult]}};
  for (int way = 0; way < 2; ++way) {
    void* choice = WhetDnnlChoose(dnnl, piece->operation, &ways[way]);
    if (choice && !IsHopeless(piece->operation, NameOfChoice(dnnl, choice))) return choice;
    if (choice) dnnl->api.primitive_desc_destroy(choice);
  }
  return insist ? WhetDnnlChoose(dnnl, piece->operation, &ways[0]) : NULL;
}

static bool CopyWeights(const struct DnnlPiece* piece, const char* plain, const void* from,
                        const void* to, const struct WhetLaidOut* copy) {
  const struct WhetOperation* operation = piece->operation;
  struct DnnlPiece copier = {.dnnl = piece->dnnl, .stream = piece->stream};
  bool ok = AddCopy(&copier, from, (struct DnnlPlace){kWhetSource, 0}, to,
                    (struct DnnlPlace){kWhetResult, 0});
  char* scratch = WhetAllocateLines(copier.scratch_bytes);
  char* part = operation->integers ? WhetAllocateLines(WhetPartBytes(operation)) : NULL;
  ok = ok && scratch && (part || !operation->integers);
  for (int i = 0; ok && i < copy->parts; ++i) {
    if (part) WhetWritePart(operation, (const int8_t*)plain, i, copy->parts, (int8_t*)part);
    char* const bases[] = {[kWhetSource] = part ? part : (char*)plain,
                           [kWhetResult] = copy->data + copy->bytes / copy->parts * i,
                           [kInScratch] = scratch};
    ok = RunSteps(&copier, bases);
  }
  free(part);
  free(scratch);
  ClearSteps(&copier);
  return ok;
}

static bool NeedsNarrow(const struct DnnlPiece* piece, const void* choice) {
  return piece->operation->integers && WhetMaySaturate(NameOfChoice(piece->dnnl, choice));
}

static struct WhetLaidOut* LayOut(const struct DnnlPiece* piece, const void* choice,
                                  const void* tensor, const char* plain) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  const struct WhetOperation* operation = piece->operation;
  const void* chosen = api->primitive_desc_query_md(choice, kDnnlQueryWeights, 0);
  plain += operation->views[kWhetWeights].offset * WhetElementBytes(operation, kWhetWeights);
  struct WhetLaidOut* made = calloc(1, sizeof *made);
  if (!made) return NULL;
  made->narrow = NeedsNarrow(piece, choice);
  made->parts =
      operation->integers ? WhetCountParts(operation, (const int8_t*)plain, made->narrow) : 1;
  made->bytes = made->parts * WhetWholeLines(api->memory_desc_get_size(chosen));
  made->data = WhetAllocateLines(made->bytes);
  if (made->data && CopyWeights(piece, plain, tensor, chosen, made) &&
      api->memory_create(&made->layout, chosen, piece->dnnl->engine, NULL) == 0) {
    return made;
  }
  free(made->data);
  free(made);
  return NULL;
}

// Keeps to a layout of the weights that exists already, unless that leaves only hopeless code.
static void* ChooseWithWeights(struct DnnlPiece* piece, void* const* tensors, int64_t first_column,
                               struct WhetWeights* weights) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  void* unbound = ChooseFor(piece, tensors, tensors[kFreeWeights], true);
  if (!unbound) return NULL;
  for (const struct WhetLaidOut* it = weights->laid_out; it; it = it->next) {
    const void* layout = NULL;
    if (it->first_column != first_column || it->columns != piece->operation->columns ||
        api->memory_get_memory_desc(it->layout, &layout) != 0) {
      continue;
    }
    const bool same =
        api->memory_desc_equal(layout, api->primitive_desc_query_md(unbound, kDnnlQueryWeights, 0));
    void* choice = same ? unbound : ChooseFor(piece, tensors, layout, false);
    if (choice && (it->narrow || !NeedsNarrow(piece, choice))) {
      if (!same) api->primitive_desc_destroy(unbound);
      piece->weights = it;
      return choice;
    }
    if (choice && !same) api->primitive_desc_destroy(choice);
  }
  struct WhetLaidOut* made = LayOut(piece, unbound, tensors[kOurWeights], weights->plain);
  if (!made) {
    api->primitive_desc_destroy(unbound);
    return NULL;
  }
  made->next = weights->laid_out;
  made->first_column = first_column;
  made->columns = piece->operation->columns;
  piece->weights = weights->laid_out = made;
  return unbound;
}

static bool AddSteps(struct DnnlPiece* piece, const void* choice, void* const* tensors) {
  const struct WhetDnnlApi* api = &piece->dnnl->api;
  const struct DnnlPlace our_source = {kWhetSource, 0};
  const struct DnnlPlace our_result = {kWhetResult, 0};
  struct DnnlPlace source = our_source;
  struct DnnlPlace result = our_result;
  const void* from = api->primitive_desc_query_md(choice, kDnnlQuerySource, 0);
  const void* to = api->primitive_desc_query_md(choice, kDnnlQueryResult, 0);
  bool ok = true;
  if (!api->memory_desc_equal(from, tensors[kOurSource])) {
    source = Reserve(piece, api->memory_desc_get_size(from));
    ok = AddCopy(piece, tensors[kOurSource], our_source, from, source);
  }
  if (!api->memory_desc_equal(to, tensors[kOurResult])) {
    result = Reserve(piece, api->memory_desc_get_size(to));
    if (WhetIsPrefilled(piece->operation)) {
      ok = ok && AddCopy(piece, tensors[kOurResult], our_result, to, result);
    }
  }
  ok = ok && AddStep(piece, choice, source, result);
  if (piece->weights) {
    const void* weights = api->primitive_desc_query_md(choice, kDnnlQueryWeights, 0);
    ok = ok && AddArgument(piece, kDnnlWeights, weights, (struct DnnlPlace){kWhetWeights, 0});
    const struct WhetLines lines = WhetResultLines(piece->operation);
    if (piece->weights->parts > 1) {
      piece->sums = Reserve(piece, lines.count * lines.pitch * sizeof(int32_t));
    }
  }
  if (piece->operation->views[kWhetBias].argument) {
    ok = ok && tensors[kOurBias] &&
         AddArgument(piece, kDnnlBias, tensors[kOurBias], (struct DnnlPlace){kWhetBias, 0});
  }
  return ok &&
         (result.base != kInScratch || AddCopy(piece, to, result, tensors[kOurResult], our_result));
}

static void DiscardDnnl(void* prepared) {
  struct DnnlPiece* piece = prepared;
  ClearSteps(piece);
  if (piece->stream) piece->dnnl->api.stream_destroy(piece->stream);
  free(piece);
}

static bool PreparePrimitives(struct DnnlPiece* piece, int64_t first_column,
                              struct WhetWeights* weights) {
  const struct WhetDnnl* dnnl = piece->dnnl;
  if (dnnl->api.stream_create(&piece->stream, dnnl->engine, kDnnlInOrder) != 0) return false;
  void* tensors[kDnnlTensorCount] = {0};
  DescribeTensors(dnnl, piece->operation, tensors);
  void* choice = weights->plain ? ChooseWithWeights(piece, tensors, first_column, weights)
                                : ChooseFor(piece, tensors, NULL, true);
  const bool ok = choice && AddSteps(piece, choice, tensors);
  if (choice) dnnl->api.primitive_desc_destroy(choice);
  for (int i = 0; i < kDnnlTensorCount; ++i) WhetDnnlFreeTensor(dnnl, tensors[i]);
  return ok;
}

static void* PrepareDnnl(const struct WhetBackend* backend, const struct WhetPiece* piece,
                         struct WhetWeights* weights, size_t* scratch_bytes, whet_status* status) {
  struct DnnlPiece* made = calloc(1, sizeof *made);
  if (!made) {
    WhetOutOfMemory(status);
    return NULL;
  }
  made->dnnl = (const struct WhetDnnl*)backend;
  made->operation = &piece->operation;
  if (piece->operation.kind != kWhetGemm &&
      !PreparePrimitives(made, piece->first_column, weights)) {
    DiscardDnnl(made);
    WhetBackendFail(status, "%s has no code for a step at these sizes, or too little memory",
                    backend->version);
    return NULL;
  }
  *scratch_bytes = made->scratch_bytes;
  return made;
}

// Needs no code of its own for each size. It writes by rows, so a result that is stored by columns
// is computed as the transpose.
static bool RunDnnlGemm(const struct DnnlPiece* piece, char* const* operands) {
  const struct WhetOperation* operation = piece->operation;
  const struct WhetView* views = operation->views;
  const struct WhetLines c = WhetResultLines(operation);
  const struct WhetLines factors[] = {
      WhetMatrixLines(&views[kWhetSource], operation->rows, operation->terms),
      WhetMatrixLines(&views[kWhetWeights], operation->terms, operation->columns)};
  const float* data[] = {(float*)operands[kWhetSource], (float*)operands[kWhetWeights]};
  const int a = c.are_columns;
  const int b = !c.are_columns;
  return piece->dnnl->api.sgemm(factors[a].are_columns == c.are_columns ? 'N' : 'T',
                                factors[b].are_columns == c.are_columns ? 'N' : 'T', c.count,
                                c.length, operation->terms, (float)operation->scale, data[a],
                                factors[a].pitch, data[b], factors[b].pitch,
                                WhetIsPrefilled(operation) ? 1 : 0, (float*)operands[kWhetResult],
                                c.pitch) == 0;
}

static bool RunDnnl(void* prepared, char* const* operands, char* scratch) {
  const struct DnnlPiece* piece = prepared;
  if (piece->operation->kind == kWhetGemm) return RunDnnlGemm(piece, operands);
  char* bases[kInScratch + 1] = {[kInScratch] = scratch};
  memcpy((void*)bases, (const void*)operands, kWhetRoleCount * sizeof *operands);
  if (piece->weights) bases[kWhetWeights] = piece->weights->data;
  if (!RunSteps(piece, bases)) return false;
  for (int part = 1; piece->weights && part < piece->weights->parts; ++part) {
    bases[kWhetWeights] += piece->weights->bytes / piece->weights->parts;
    bases[kWhetResult] = scratch + piece->sums.offset;
    if (!RunSteps(piece, bases)) return false;
    WhetAddSums(piece->operation, (int32_t*)bases[kWhetResult], (int32_t*)operands[kWhetResult]);
  }
  return true;
}

static void ConfineDnnl(const struct WhetBackend* backend, struct WhetThreadCounts* before) {
  WhetConfineOpenMp(&((const struct WhetDnnl*)backend)->openmp, before);
}

static void UnconfineDnnl(const struct WhetBackend* backend,
                          const struct WhetThreadCounts* before) {
  WhetUnconfineOpenMp(&((const struct WhetDnnl*)backend)->openmp, before);
}

static void ForgetDnnl(const struct WhetBackend* backend, void* layout) {
  ((const struct WhetDnnl*)backend)->api.memory_destroy(layout);
}

static void CloseDnnl(struct WhetBackend* backend) {
  WhetDnnlClose((struct WhetDnnl*)backend);
  free(backend);
}

struct WhetBackend* WhetOpenDnnl(whet_status* status) {
  struct WhetDnnl* dnnl = calloc(1, sizeof *dnnl);
  if (!dnnl) {
    WhetOutOfMemory(status);
    return NULL;
  }
  dnnl->backend = (struct WhetBackend){.confine = ConfineDnnl,
                                       .unconfine = UnconfineDnnl,
                                       .prepare = PrepareDnnl,
                                       .run = RunDnnl,
                                       .discard = DiscardDnnl,
                                       .forget = ForgetDnnl,
                                       .close = CloseDnnl};
  if (WhetDnnlLoad(dnnl, status)) return &dnnl->backend;
  CloseDnnl(&dnnl->backend);
  return NULL;
}
