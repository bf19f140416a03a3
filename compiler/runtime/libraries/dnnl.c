// Operations by oneDNN. Where it has chosen other layouts than ours, the call converts to and from
// them in scratch memory.

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/dnnl_activation.h"
#include "compiler/runtime/libraries/dnnl_choice.h"
#include "compiler/runtime/libraries/dnnl_steps.h"
#include "compiler/runtime/libraries/exact_integers.h"
#include "compiler/runtime/libraries/non_finite.h"

struct DnnlPiece {
  const struct WhetOperation* operation;
  struct WhetDnnlSteps steps;       // None for a kWhetGemm or a kWhetMap.
  struct WhetDnnlSteps activation;  // Runs after those, so it has the same scratch.
  const struct WhetLaidOut* weights;
  bool reads_addend;
  struct WhetDnnlPlace sums;  // Of each part of integer weights but the first.
};

static bool AddOperand(struct DnnlPiece* piece, int role, const void* tensor, enum WhetRole ours) {
  return WhetDnnlAddArgument(&piece->steps, role, tensor, (struct WhetDnnlPlace){ours, 0});
}

// Gives the last step, which is `choice`, what it needs beside its source and its result.
static bool AddOperands(struct DnnlPiece* piece, const void* choice, void* const* tensors) {
  const struct WhetDnnl* dnnl = piece->steps.dnnl;
  const void* weights = dnnl->api.primitive_desc_query_md(choice, kDnnlQueryWeights, 0);
  const bool biased = piece->operation->views[kWhetBias].argument;
  return (!piece->weights || AddOperand(piece, kDnnlWeights, weights, kWhetWeights)) &&
         (!biased || AddOperand(piece, kDnnlBias, tensors[kOurBias], kWhetBias)) &&
         (!piece->reads_addend ||
          AddOperand(piece, WhetDnnlAddendRole(dnnl, choice), tensors[kOurResult], kWhetAddend));
}

static bool AddSteps(struct DnnlPiece* piece, const void* choice, void* const* tensors) {
  struct WhetDnnlSteps* steps = &piece->steps;
  const struct WhetDnnlApi* api = &steps->dnnl->api;
  const struct WhetDnnlPlace our_source = {kWhetSource, 0};
  const struct WhetDnnlPlace our_result = {kWhetResult, 0};
  struct WhetDnnlPlace source = our_source;
  struct WhetDnnlPlace result = our_result;
  const void* from = api->primitive_desc_query_md(choice, kDnnlQuerySource, 0);
  const void* to = api->primitive_desc_query_md(choice, kDnnlQueryResult, 0);
  bool ok = true;
  if (!api->memory_desc_equal(from, tensors[kOurSource])) {
    source = WhetDnnlReserve(steps, api->memory_desc_get_size(from));
    ok = WhetDnnlAddCopy(steps, tensors[kOurSource], our_source, from, source);
  }
  if (!api->memory_desc_equal(to, tensors[kOurResult])) {
    result = WhetDnnlReserve(steps, api->memory_desc_get_size(to));
    if (WhetIsPrefilled(piece->operation)) {
      ok = ok && WhetDnnlAddCopy(steps, tensors[kOurResult], our_result, to, result);
    }
  }
  if (piece->weights && piece->weights->parts > 1) {
    const struct WhetLines lines = WhetResultLines(piece->operation);
    piece->sums = WhetDnnlReserve(steps, lines.count * lines.stride * sizeof(int32_t));
  }
  return ok && WhetDnnlAddStep(steps, choice, source, result) &&
         AddOperands(piece, choice, tensors) &&
         (result.base != kInScratch ||
          WhetDnnlAddCopy(steps, to, result, tensors[kOurResult], our_result));
}

static void DiscardDnnl(void* prepared) {
  struct DnnlPiece* piece = prepared;
  WhetDnnlClearSteps(&piece->steps);
  WhetDnnlClearSteps(&piece->activation);
  free(piece);
}

static bool PreparePrimitives(struct DnnlPiece* made, const struct WhetPiece* piece,
                              struct WhetWeights* weights) {
  const struct WhetDnnl* dnnl = made->steps.dnnl;
  void* tensors[kDnnlTensorCount] = {0};
  WhetDnnlDescribe(dnnl, &piece->operation, tensors);
  void* choice = weights->plain
                     ? WhetDnnlChooseWithWeights(dnnl, piece, tensors, weights, &made->weights)
                     : WhetDnnlChooseWithoutWeights(dnnl, piece, tensors);
  void* reading = choice ? WhetDnnlChooseReadingAddend(dnnl, piece, tensors, choice) : NULL;
  made->reads_addend = reading != NULL;
  const bool ok = choice && AddSteps(made, reading ? reading : choice, tensors);
  WhetDnnlFreeChoice(dnnl, reading);
  WhetDnnlFreeChoice(dnnl, choice);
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
  made->steps.dnnl = made->activation.dnnl = (const struct WhetDnnl*)backend;
  made->operation = &piece->operation;
  const bool has_steps = piece->operation.kind != kWhetGemm && piece->operation.kind != kWhetMap;
  if ((has_steps && !PreparePrimitives(made, piece, weights)) ||
      !WhetDnnlPrepareActivation(&made->activation, made->operation)) {
    DiscardDnnl(made);
    WhetBackendFail(status, "%s has no code for a step at these sizes, or too little memory",
                    backend->version);
    return NULL;
  }
  *scratch_bytes = made->steps.scratch_bytes;
  if (*scratch_bytes < made->activation.scratch_bytes)
    *scratch_bytes = made->activation.scratch_bytes;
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
  return piece->steps.dnnl->api.sgemm(factors[a].are_columns == c.are_columns ? 'N' : 'T',
                                      factors[b].are_columns == c.are_columns ? 'N' : 'T', c.count,
                                      c.length, operation->terms, (float)operation->scale, data[a],
                                      factors[a].stride, data[b], factors[b].stride,
                                      WhetIsPrefilled(operation) ? 1 : 0,
                                      (float*)operands[kWhetResult], c.stride) == 0;
}

static bool RunDnnl(void* prepared, char* const* operands, char* scratch) {
  const struct DnnlPiece* piece = prepared;
  const float* source = (const float*)operands[kWhetSource];
  float* result = (float*)operands[kWhetResult];
  if (piece->operation->kind == kWhetMap) {
    return WhetDnnlActivate(&piece->activation, piece->operation, source, result, scratch);
  }
  if (!piece->reads_addend) WhetPrefill(piece->operation, operands);
  if (piece->operation->kind == kWhetGemm) return RunDnnlGemm(piece, operands);
  char* bases[kInScratch + 1] = {[kInScratch] = scratch};
  memcpy((void*)bases, (const void*)operands, kWhetRoleCount * sizeof *operands);
  if (piece->weights) bases[kWhetWeights] = piece->weights->data;
  if (!WhetDnnlRunSteps(&piece->steps, bases)) return false;
  for (int part = 1; piece->weights && part < piece->weights->parts; ++part) {
    bases[kWhetWeights] += piece->weights->bytes / piece->weights->parts;
    bases[kWhetResult] = scratch + piece->sums.offset;
    if (!WhetDnnlRunSteps(&piece->steps, bases)) return false;
    WhetAddSums(piece->operation, (int32_t*)bases[kWhetResult], (int32_t*)operands[kWhetResult]);
  }
  WhetRestoreNonFinite(piece->operation, source, result);
  return WhetDnnlActivate(&piece->activation, piece->operation, result, result, scratch);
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
