#include "compiler/runtime/libraries/dnnl_choice.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/dnnl_steps.h"
#include "compiler/runtime/libraries/exact_integers.h"

static const char* NameOfChoice(const struct WhetDnnl* dnnl, const void* choice) {
  const char* name = "";
  dnnl->api.primitive_desc_query(choice, kDnnlQueryName, 0, (void*)&name);
  return name;
}

enum DnnlSpeed { kNoCode, kReferenceCode, kSlowCode, kFastCode };

// A convolution is slow if it copies out its windows for a product of matrices, or has such a
// product for each channel.
static enum DnnlSpeed SpeedOf(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                              const void* choice) {
  if (!choice) return kNoCode;
  const char* name = NameOfChoice(dnnl, choice);
  if (strncmp(name, "ref", 3) == 0) return kReferenceCode;
  bool is_one_product = operation->groups == 1 || operation->groups < operation->terms;
  for (int d = 0; d < kWhetImageRank; ++d) is_one_product &= operation->windows[d].taps == 1;
  return !is_one_product && strstr(name, "gemm:") ? kSlowCode : kFastCode;
}

// Keeps our layouts for the source and the result, unless the library's give faster code.
static void* ChooseFor(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                       void* const* tensors, const void* weights) {
  struct WhetDnnlTensors offered = {tensors[kOurSource], weights, tensors[kOurBias],
                                    tensors[kOurResult]};
  void* ours = WhetDnnlChoose(dnnl, operation, &offered);
  if (SpeedOf(dnnl, operation, ours) == kFastCode) return ours;
  offered.source = tensors[kFreeSource];
  offered.result = tensors[kFreeResult];
  void* theirs = WhetDnnlChoose(dnnl, operation, &offered);
  const bool converts = SpeedOf(dnnl, operation, theirs) > SpeedOf(dnnl, operation, ours);
  WhetDnnlFreeChoice(dnnl, converts ? ours : theirs);
  return converts ? theirs : ours;
}

static bool CopyWeights(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                        const char* plain, const void* from, const void* to,
                        const struct WhetLaidOut* copy) {
  struct WhetDnnlSteps copier = {.dnnl = dnnl};
  bool ok = WhetDnnlAddCopy(&copier, from, (struct WhetDnnlPlace){kWhetSource, 0}, to,
                            (struct WhetDnnlPlace){kWhetResult, 0});
  char* scratch = WhetAllocateLines(copier.scratch_bytes);
  char* part = operation->integers ? WhetAllocateLines(WhetPartBytes(operation)) : NULL;
  ok = ok && scratch && (part || !operation->integers);
  for (int i = 0; ok && i < copy->parts; ++i) {
    if (part) WhetWritePart(operation, (const int8_t*)plain, i, copy->parts, (int8_t*)part);
    char* const bases[] = {[kWhetSource] = part ? part : (char*)plain,
                           [kWhetResult] = copy->data + copy->bytes / copy->parts * i,
                           [kInScratch] = scratch};
    ok = WhetDnnlRunSteps(&copier, bases);
  }
  free(part);
  free(scratch);
  WhetDnnlClearSteps(&copier);
  return ok;
}

static bool NeedsNarrow(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                        const void* choice) {
  return operation->integers && WhetMaySaturate(NameOfChoice(dnnl, choice));
}

// Adds the piece's weights to `weights`, in the layout that `choice` wants.
static const struct WhetLaidOut* LayOut(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                        const void* choice, const void* tensor,
                                        struct WhetWeights* weights) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const struct WhetOperation* operation = &piece->operation;
  const void* chosen = api->primitive_desc_query_md(choice, kDnnlQueryWeights, 0);
  const char* plain = weights->plain + operation->views[kWhetWeights].offset *
                                           WhetElementBytes(operation, kWhetWeights);
  struct WhetLaidOut* made = malloc(sizeof *made);
  if (!made) return NULL;
  *made = (struct WhetLaidOut){weights->laid_out, piece->first_column, operation->columns,
                               .narrow = NeedsNarrow(dnnl, operation, choice)};
  made->parts =
      operation->integers ? WhetCountParts(operation, (const int8_t*)plain, made->narrow) : 1;
  made->bytes = made->parts * WhetWholeLines(api->memory_desc_get_size(chosen));
  made->data = WhetAllocateLines(made->bytes);
  if (made->data && CopyWeights(dnnl, operation, plain, tensor, chosen, made) &&
      api->memory_create(&made->layout, chosen, dnnl->engine, NULL) == 0) {
    return weights->laid_out = made;
  }
  free(made->data);
  free(made);
  return NULL;
}

void* WhetDnnlChooseWithoutWeights(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                   void* const* tensors) {
  return ChooseFor(dnnl, &piece->operation, tensors, NULL);
}

void* WhetDnnlChooseWithWeights(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                void* const* tensors, struct WhetWeights* weights,
                                const struct WhetLaidOut** used) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const struct WhetOperation* operation = &piece->operation;
  void* unbound = ChooseFor(dnnl, operation, tensors, tensors[kFreeWeights]);
  if (!unbound) return NULL;
  for (const struct WhetLaidOut* it = weights->laid_out; it; it = it->next) {
    const void* layout = NULL;
    if (it->first_column != piece->first_column || it->columns != operation->columns ||
        api->memory_get_memory_desc(it->layout, &layout) != 0) {
      continue;
    }
    const bool same =
        api->memory_desc_equal(layout, api->primitive_desc_query_md(unbound, kDnnlQueryWeights, 0));
    void* choice = same ? unbound : ChooseFor(dnnl, operation, tensors, layout);
    if (SpeedOf(dnnl, operation, choice) >= SpeedOf(dnnl, operation, unbound) &&
        (it->narrow || !NeedsNarrow(dnnl, operation, choice))) {
      if (!same) WhetDnnlFreeChoice(dnnl, unbound);
      *used = it;
      return choice;
    }
    if (!same) WhetDnnlFreeChoice(dnnl, choice);
  }
  *used = LayOut(dnnl, piece, unbound, tensors[kOurWeights], weights);
  if (!*used) WhetDnnlFreeChoice(dnnl, unbound);
  return *used ? unbound : NULL;
}

static bool HasAddendLikeResult(const struct WhetOperation* operation) {
  const struct WhetView* addend = &operation->views[kWhetAddend];
  const struct WhetView* result = &operation->views[kWhetResult];
  return addend->argument && (operation->rank || (addend->row_stride == result->row_stride &&
                                                  addend->column_stride == result->column_stride));
}

void* WhetDnnlChooseReadingAddend(const struct WhetDnnl* dnnl, const struct WhetPiece* piece,
                                  void* const* tensors, const void* choice) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const void* result = api->primitive_desc_query_md(choice, kDnnlQueryResult, 0);
  // Only the newest kind of kernel is trusted: in 2.6 a convolution by gemm misreads the operand.
  const bool is_trusted = strncmp(NameOfChoice(dnnl, choice), "brg", 3) == 0;
  if (!is_trusted || !HasAddendLikeResult(&piece->operation) ||
      !api->memory_desc_equal(result, tensors[kOurResult])) {
    return NULL;
  }
  const struct WhetDnnlTensors chosen = {
      .source = api->primitive_desc_query_md(choice, kDnnlQuerySource, 0),
      .weights = api->primitive_desc_query_md(choice, kDnnlQueryWeights, 0),
      .bias = tensors[kOurBias],
      .result = result,
      .addend = result};
  void* reading = WhetDnnlChoose(dnnl, &piece->operation, &chosen);
  if (!reading || strcmp(NameOfChoice(dnnl, reading), NameOfChoice(dnnl, choice)) == 0) {
    return reading;
  }
  WhetDnnlFreeChoice(dnnl, reading);
  return NULL;
}
