// The C interface, over the tables of the one model that this file is linked with.

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/checks.h"
#include "compiler/runtime/cpu.h"
#include "compiler/runtime/frame.h"
#include "compiler/runtime/interface.h"

#define WHET_EXPORTED __attribute__((visibility("default")))

extern const struct WhetTables kWhetTables __attribute__((visibility("hidden")));
static const whet_descriptor* const kDescriptor = &kWhetTables.descriptor;

// In every version both handles begin with their library's tables, by which another library's
// functions know to refuse them.
struct whet_model {
  const struct WhetTables* tables;
  const char* packed;
  struct WhetPool* pool;
  struct WhetLibraries* libraries;
  int threads;
  atomic_int contexts;
};

struct whet_context {
  const struct WhetTables* tables;
  whet_model* model;
  struct WhetFrame frame;
  struct WhetLibraryContext* libraries;
  int64_t* step_ns;
  bool evaluated;  // The formulas' values follow from the symbols'.
  bool bound;      // The frame follows from the values and the bases.
  int64_t values[];
};

static whet_status Success(void) { return (whet_status){.struct_size = sizeof(whet_status)}; }

static bool CheckNotNull(const void* pointer, const char* name, whet_status* status) {
  if (!pointer) WhetFail(status, WHET_INVALID_ARGUMENT, "`%s` is null", name);
  return pointer != NULL;
}

static bool CheckHandle(const void* handle, const char* name, whet_status* status) {
  if (!CheckNotNull(handle, name, status)) return false;
  return *(const struct WhetTables* const*)handle == &kWhetTables ||
         WhetFail(status, WHET_INVALID_ARGUMENT, "`%s` does not belong to %s", name,
                  kDescriptor->name);
}

static bool ReadOptions(const whet_options* given, whet_options* options, whet_status* status) {
  if (given && given->struct_size < sizeof *given) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "struct_size must be sizeof(whet_options)");
  }
  if (given) *options = *given;
  if (options->threads < 0) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "`threads` is negative");
  }
  if (options->threads == 0) options->threads = kDescriptor->threads;
  const int usable = options->threads > 1 ? WhetUsableCpus() : 1;
  if (options->threads > usable) options->threads = usable;
  return true;
}

static bool RunFrame(struct WhetFrame* frame, int64_t* step_ns, whet_status* status) {
  const struct WhetStep* failed = WhetFrameRun(frame, step_ns);
  return !failed || WhetFail(status, WHET_INDEX_OUT_OF_RANGE, "an index is out of range in %s",
                             failed->description);
}

WHET_EXPORTED whet_status MODEL_describe(const whet_descriptor** descriptor) {
  whet_status status = Success();
  if (CheckNotNull((const void*)descriptor, "descriptor", &status)) *descriptor = kDescriptor;
  return status;
}

static bool CheckPrepack(const whet_tensor* weights, size_t count, const void* packed,
                         uint64_t packed_bytes, whet_status* status) {
  if (kWhetTables.baked) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "the weights are baked in; to replace them, compile with --weights runtime");
  }
  if (!CheckNotNull(packed, "packed", status) ||
      !WhetCheckArray("weight", weights, count, kDescriptor->weight_count, status)) {
    return false;
  }
  if ((uintptr_t)packed % WHET_PACKED_ALIGNMENT != 0 || packed_bytes < kDescriptor->packed_bytes) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "`packed` needs %" PRIu64 " bytes, aligned to %d", kDescriptor->packed_bytes,
                    WHET_PACKED_ALIGNMENT);
  }
  for (size_t i = 0; i < count; ++i) {
    const whet_tensor_info* info = kDescriptor->weights[i];
    const whet_tensor* weight = WhetTensorAt(weights, i);
    if (!WhetCheckForm("weight", info, weight, status) ||
        !WhetCheckData("weight", info, weight, status)) {
      return false;
    }
    if (WhetOverlap(weight->data, info->max_bytes, packed, kDescriptor->packed_bytes)) {
      return WhetFail(status, WHET_INVALID_ARGUMENT, "weight '%.200s' overlaps `packed`",
                      info->name);
    }
  }
  return WhetCheckCpu(kWhetTables.cpu_features, status);
}

WHET_EXPORTED whet_status MODEL_prepack(const whet_options* options, const whet_tensor* weights,
                                        size_t weight_count, void* packed, uint64_t packed_bytes) {
  whet_status status = Success();
  whet_options chosen = {0};
  if (!ReadOptions(options, &chosen, &status) ||
      !CheckPrepack(weights, weight_count, packed, packed_bytes, &status)) {
    return status;
  }
  struct WhetPool* pool = WhetPoolCreate(chosen.threads);
  struct WhetFrame frame;
  if (WhetFrameInit(&frame, &kWhetTables.prepack, weight_count, pool, chosen.threads) && pool) {
    frame.bases[kWhetPacked] = packed;
    for (size_t i = 0; i < weight_count; ++i) {
      frame.bases[kWhetFirstTensor + i] = WhetTensorAt(weights, i)->data;
    }
    WhetFrameBind(&frame, NULL);
    // Gaps are cleared so that equal weights give equal bytes. The header comes last, so that
    // nothing half packed is ever accepted.
    memset(packed, 0, kDescriptor->packed_bytes);
    if (RunFrame(&frame, NULL, &status)) *(struct WhetPackedHeader*)packed = kWhetTables.header;
  } else {
    WhetFail(&status, WHET_OUT_OF_RESOURCES, "there is too little memory, or too few threads");
  }
  WhetFrameRelease(&frame);
  WhetPoolDestroy(pool);
  return status;
}

static bool CheckWeights(const whet_options* options, whet_status* status) {
  if (!kWhetTables.baked) {
    return WhetCheckPacked(&kWhetTables.header, options->packed, options->packed_bytes, status);
  }
  return !options->packed ||
         WhetFail(status, WHET_WRONG_WEIGHTS,
                  "the weights are baked in; to replace them, compile with --weights runtime");
}

WHET_EXPORTED whet_status MODEL_model_create(const whet_options* options, whet_model** model) {
  whet_status status = Success();
  whet_options chosen = {0};
  if (!CheckNotNull((const void*)model, "model", &status)) return status;
  *model = NULL;
  if (!ReadOptions(options, &chosen, &status) || !WhetCheckCpu(kWhetTables.cpu_features, &status) ||
      !CheckWeights(&chosen, &status)) {
    return status;
  }
  whet_model* made = malloc(sizeof *made);
  struct WhetPool* pool = made ? WhetPoolCreate(chosen.threads) : NULL;
  if (!pool) {
    free(made);
    WhetFail(&status, WHET_OUT_OF_RESOURCES, "cannot start %d threads", chosen.threads);
    return status;
  }
  if (kWhetTables.baked) WhetAdviseHugePages(kWhetTables.baked, kWhetTables.header.total_bytes);
  *made = (whet_model){.tables = &kWhetTables,
                       .packed = kWhetTables.baked ? kWhetTables.baked : chosen.packed,
                       .pool = pool,
                       .threads = chosen.threads};
  if (kWhetTables.libraries) {
    made->libraries =
        kWhetTables.libraries->create(kWhetTables.library_calls, kWhetTables.library_call_count,
                                      made->packed, made->threads, &status);
    if (!made->libraries) {
      WhetPoolDestroy(pool);
      free(made);
      return status;
    }
  }
  *model = made;
  return status;
}

WHET_EXPORTED whet_status MODEL_model_destroy(whet_model* model) {
  whet_status status = Success();
  if (!model || !CheckHandle(model, "model", &status)) return status;
  if (atomic_load(&model->contexts) > 0) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model still has contexts; destroy them first");
    return status;
  }
  WhetPoolDestroy(model->pool);
  if (model->libraries) kWhetTables.libraries->destroy(model->libraries);
  free(model);
  return status;
}

WHET_EXPORTED whet_status MODEL_context_create(whet_model* model, whet_context** context) {
  whet_status status = Success();
  if (!CheckNotNull((const void*)context, "context", &status)) return status;
  *context = NULL;
  if (!CheckHandle(model, "model", &status)) return status;
  const size_t value_count = kDescriptor->symbol_count + kWhetTables.formula_count;
  const size_t tensor_count = kDescriptor->input_count + kDescriptor->output_count;
  whet_context* made = calloc(1, sizeof *made + value_count * sizeof *made->values);
  if (!made ||
      !WhetFrameInit(&made->frame, &kWhetTables.run, tensor_count, model->pool, model->threads)) {
    if (made) WhetFrameRelease(&made->frame);
    free(made);
    WhetFail(&status, WHET_OUT_OF_RESOURCES,
             "cannot reserve the %" PRIu64 " bytes that the model's largest sizes need",
             kDescriptor->context_bytes);
    return status;
  }
  if (model->libraries) {
    made->libraries = kWhetTables.libraries->create_context(model->libraries, &status);
    if (!made->libraries) {
      WhetFrameRelease(&made->frame);
      free(made);
      return status;
    }
    made->frame.bases[kWhetLibrarySlots] = (char*)kWhetTables.libraries->slots(made->libraries);
  }
  made->tables = &kWhetTables;
  made->model = model;
  made->frame.bases[kWhetPacked] = (char*)model->packed;
  atomic_fetch_add(&model->contexts, 1);
  *context = made;
  return status;
}

WHET_EXPORTED whet_status MODEL_context_destroy(whet_context* context) {
  whet_status status = Success();
  if (!context || !CheckHandle(context, "context", &status)) return status;
  if (context->libraries) kWhetTables.libraries->destroy_context(context->libraries);
  atomic_fetch_sub(&context->model->contexts, 1);
  WhetFrameRelease(&context->frame);
  free(context);
  return status;
}

// As Index::Evaluate.
static int64_t ApplyFormula(const struct WhetFormula* formula, const int64_t* values) {
  if (formula->op == kWhetConstant) return formula->a;
  const int64_t a = values[formula->a];
  const int64_t b = values[formula->b];
  switch (formula->op) {
    case kWhetAdd:
      return a + b;
    case kWhetMul:
      return a * b;
    case kWhetMin:
      return a < b ? a : b;
    case kWhetMax:
      return a < b ? b : a;
    default:
      if (b == 0) return 0;
      const int64_t quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
      return formula->op == kWhetDiv ? quotient : a - quotient * b;
  }
}

static bool ReadSymbols(whet_context* context, const whet_tensor* inputs, whet_status* status) {
  for (uint32_t i = 0; i < kDescriptor->symbol_count; ++i) {
    const struct WhetSymbol source = kWhetTables.symbols[i];
    const whet_dimension* symbol = kDescriptor->symbols[i];
    const int64_t size = WhetTensorAt(inputs, source.input)->shape[source.axis];
    if (size < symbol->lowest || size > symbol->highest) {
      return WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                      "%.100s is %" PRId64 " in input '%.200s', outside the range %" PRId64
                      "..%" PRId64 " that the model was compiled for",
                      symbol->name, size, kDescriptor->inputs[source.input]->name, symbol->lowest,
                      symbol->highest);
    }
    if (context->values[i] != size) context->evaluated = false;
    context->values[i] = size;
  }
  if (context->evaluated) return true;
  int64_t* results = context->values + kDescriptor->symbol_count;
  for (int64_t i = 0; i < kWhetTables.formula_count; ++i) {
    results[i] = ApplyFormula(&kWhetTables.formulas[i], context->values);
  }
  context->evaluated = true;
  context->bound = false;
  return true;
}

// Checks the inputs' types and shapes, and sets those of the outputs.
static bool Infer(whet_context* context, const whet_tensor* inputs, size_t input_count,
                  whet_tensor* outputs, size_t output_count, whet_status* status) {
  if (!CheckHandle(context, "context", status) ||
      !WhetCheckArray("input", inputs, input_count, kDescriptor->input_count, status) ||
      !WhetCheckArray("output", outputs, output_count, kDescriptor->output_count, status)) {
    return false;
  }
  for (size_t i = 0; i < input_count; ++i) {
    if (!WhetCheckForm("input", kDescriptor->inputs[i], WhetTensorAt(inputs, i), status)) {
      return false;
    }
  }
  if (!ReadSymbols(context, inputs, status)) return false;

  const int32_t* dimension = kWhetTables.dimensions;
  for (size_t i = 0; i < input_count; ++i) {
    const whet_tensor_info* info = kDescriptor->inputs[i];
    const int64_t* shape = WhetTensorAt(inputs, i)->shape;
    for (int axis = 0; axis < info->rank; ++axis) {
      const int64_t expected = context->values[*dimension++];
      if (shape[axis] == expected) continue;
      return WhetFail(status, WHET_WRONG_SHAPE,
                      "input '%.200s' has the wrong shape: dimension %d is %" PRId64
                      ", but elsewhere in the inputs %.100s is %" PRId64,
                      info->name, axis, shape[axis], info->dimensions[axis]->name, expected);
    }
  }
  for (size_t i = 0; i < output_count; ++i) {
    whet_tensor* output = WhetTensorAt(outputs, i);
    output->type = kDescriptor->outputs[i]->type;
    output->rank = kDescriptor->outputs[i]->rank;
    for (int axis = 0; axis < output->rank; ++axis) {
      output->shape[axis] = context->values[*dimension++];
    }
  }
  return true;
}

WHET_EXPORTED whet_status MODEL_output_shapes(whet_context* context, const whet_tensor* inputs,
                                              size_t input_count, whet_tensor* outputs,
                                              size_t output_count) {
  whet_status status = Success();
  if (!Infer(context, inputs, input_count, outputs, output_count, &status)) return status;
  for (size_t i = 0; i < output_count; ++i) {
    WhetTensorAt(outputs, i)->bytes = WhetTensorBytes(WhetTensorAt(outputs, i));
  }
  return status;
}

static bool SetBases(whet_context* context, const char* role, const whet_tensor_info* const* infos,
                     const whet_tensor* tensors, size_t count, char** bases, whet_status* status) {
  for (size_t i = 0; i < count; ++i) {
    const whet_tensor* tensor = WhetTensorAt(tensors, i);
    if (!WhetCheckData(role, infos[i], tensor, status)) return false;
    if (bases[i] != tensor->data) context->bound = false;
    bases[i] = tensor->data;
  }
  return true;
}

static bool CheckDisjoint(const whet_tensor* inputs, const whet_tensor* outputs,
                          whet_status* status) {
  const size_t input_count = kDescriptor->input_count;
  for (size_t i = 0; i < kDescriptor->output_count; ++i) {
    const whet_tensor* output = WhetTensorAt(outputs, i);
    const uint64_t bytes = WhetTensorBytes(output);
    for (size_t j = 0; j < input_count + i; ++j) {
      const whet_tensor* other =
          j < input_count ? WhetTensorAt(inputs, j) : WhetTensorAt(outputs, j - input_count);
      if (WhetOverlap(output->data, bytes, other->data, WhetTensorBytes(other))) {
        return WhetFail(status, WHET_INVALID_ARGUMENT, "output '%.200s' overlaps another tensor",
                        kDescriptor->outputs[i]->name);
      }
    }
  }
  return true;
}

WHET_EXPORTED whet_status MODEL_run(whet_context* context, const whet_tensor* inputs,
                                    size_t input_count, whet_tensor* outputs, size_t output_count) {
  whet_status status = Success();
  if (!Infer(context, inputs, input_count, outputs, output_count, &status)) return status;
  char** bases = context->frame.bases + kWhetFirstTensor;
  if (!SetBases(context, "input", kDescriptor->inputs, inputs, input_count, bases, &status) ||
      !SetBases(context, "output", kDescriptor->outputs, outputs, output_count, bases + input_count,
                &status)) {
    return status;
  }
  if (!context->bound) {
    if (!CheckDisjoint(inputs, outputs, &status)) return status;
    WhetFrameBind(&context->frame, context->values);
    context->bound = true;
  }
  if (!RunFrame(&context->frame, context->step_ns, &status) && context->libraries) {
    kWhetTables.libraries->failed(context->libraries, &status);
  }
  return status;
}

WHET_EXPORTED whet_status MODEL_profile(whet_context* context, int64_t* step_ns,
                                        size_t step_count) {
  whet_status status = Success();
  if (!CheckHandle(context, "context", &status)) return status;
  if (step_ns && step_count != kDescriptor->step_count) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has %" PRIu32 " steps, not %zu",
             kDescriptor->step_count, step_count);
  } else {
    context->step_ns = step_ns;
  }
  return status;
}

WHET_EXPORTED whet_status MODEL_describe_step(whet_context* context, size_t step,
                                              whet_step_info* info) {
  whet_status status = Success();
  if (!CheckHandle(context, "context", &status) || !CheckNotNull(info, "info", &status)) {
    return status;
  }
  if (info->struct_size < sizeof *info) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "struct_size must be sizeof(whet_step_info)");
  } else if (step >= kDescriptor->step_count) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has %" PRIu32 " steps, and no step %zu",
             kDescriptor->step_count, step);
  } else {
    *info = *kDescriptor->steps[step];
  }
  if (status.code != WHET_OK || !context->evaluated) return status;
  const struct WhetStep* own = &kWhetTables.run.steps[step];
  const struct WhetChoice* choice = WhetChoose(own, context->values);
  info->backend = choice->backend;
  info->implementation = choice->implementation;
  info->recorded_us = WhetPredictUs(own->timings, own->timing_count, context->values[own->work]);
  return status;
}
