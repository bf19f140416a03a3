// The functions of interface.h that take tensors: they work out the sizes, and run the model.

#include <inttypes.h>
#include <string.h>

#include "compiler/runtime/handles.h"
#include "compiler/runtime/sizes.h"

enum { kMaxOpenSize = INT32_MAX };  // As in compiler/ir/limits.h.

static bool CheckRange(const struct WhetTables* tables, uint32_t number, int64_t size,
                       whet_status* status) {
  const whet_dimension* symbol = tables->descriptor.symbols[number];
  const bool open = symbol->highest == INT64_MAX;
  const int64_t highest = open ? kMaxOpenSize : symbol->highest;
  return (size >= symbol->lowest && size <= highest) ||
         WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                  "%.100s is %" PRId64 " in input '%.200s', outside the range %" PRId64 "..%" PRId64
                  " that %s",
                  symbol->name, size,
                  tables->descriptor.inputs[tables->symbols[number].input]->name, symbol->lowest,
                  highest, open ? "Whet allows" : "the model was compiled for");
}

// The model's conditions come before the ranges, since they also say why.
static bool CheckSizes(const struct WhetTables* tables, int64_t* values, whet_status* status) {
  const uint32_t symbol_count = tables->descriptor.symbol_count;
  for (uint32_t i = 0; i < symbol_count; ++i) {
    const bool absurd = values[i] < 0 || values[i] > kMaxOpenSize;
    if (absurd && !CheckRange(tables, i, values[i], status)) return false;
  }
  for (int64_t i = 0; i < tables->formula_count; ++i) {
    WhetApplyFormula(tables, symbol_count + i, values);
  }
  for (int64_t i = 0; i < tables->condition_count; ++i) {
    if (!WhetCheckCondition(&tables->conditions[i], values, status)) return false;
  }
  for (uint32_t i = 0; i < symbol_count; ++i) {
    if (!CheckRange(tables, i, values[i], status)) return false;
  }
  return true;
}

static bool ReadSymbols(whet_context* context, const whet_tensor* inputs, whet_status* status) {
  const struct WhetTables* tables = context->model->tables;
  for (uint32_t i = 0; i < tables->descriptor.symbol_count; ++i) {
    const struct WhetSymbol source = tables->symbols[i];
    const int64_t size = WhetTensorAt(inputs, source.input)->shape[source.axis];
    if (context->values[i] != size) context->evaluated = false;
    context->values[i] = size;
  }
  if (context->evaluated) return true;
  ++context->frame.epoch;
  context->disjoint = false;
  context->has_results = false;
  return context->evaluated = CheckSizes(tables, context->values, status);
}

// Where the dimensions of an output begin among those in the tables.
static int64_t FirstDimensionOf(const whet_descriptor* descriptor, size_t output) {
  int64_t first = 0;
  for (size_t i = 0; i < descriptor->input_count; ++i) first += descriptor->inputs[i]->rank;
  for (size_t i = 0; i < output; ++i) first += descriptor->outputs[i]->rank;
  return first;
}

// Unless `after_run`, a dimension that the run computes is -1.
static void SetForm(const whet_context* context, size_t number, int64_t first, bool after_run,
                    whet_tensor* output) {
  const struct WhetTables* tables = context->model->tables;
  output->type = tables->descriptor.outputs[number]->type;
  output->rank = 0;
  for (int64_t axis = first; axis < first + tables->descriptor.outputs[number]->rank; ++axis) {
    const bool known = after_run || !(tables->traits[axis] & kWhetComputed);
    const int64_t size = known ? context->values[tables->dimensions[axis]] : -1;
    if (size != 1 || !(tables->traits[axis] & kWhetSqueezed)) output->shape[output->rank++] = size;
  }
}

// Checks the inputs' types and shapes, and sets those of the outputs.
static bool Infer(whet_context* context, const whet_tensor* inputs, size_t input_count,
                  whet_tensor* outputs, size_t output_count, whet_status* status) {
  const whet_descriptor* descriptor = &context->model->tables->descriptor;
  if (!WhetCheckArray("input", inputs, input_count, descriptor->inputs, descriptor->input_count,
                      status) ||
      !WhetCheckArray("output", outputs, output_count, descriptor->outputs,
                      descriptor->output_count, status)) {
    return false;
  }
  for (size_t i = 0; i < input_count; ++i) {
    if (!WhetCheckForm("input", descriptor->inputs[i], WhetTensorAt(inputs, i), status)) {
      return false;
    }
  }
  if (!ReadSymbols(context, inputs, status)) return false;

  int64_t dimension = 0;
  for (size_t i = 0; i < input_count; ++i) {
    const whet_tensor_info* info = descriptor->inputs[i];
    const int64_t* shape = WhetTensorAt(inputs, i)->shape;
    for (int axis = 0; axis < info->rank; ++axis) {
      const int64_t expected = context->values[context->model->tables->dimensions[dimension++]];
      if (shape[axis] == expected) continue;
      return WhetFail(status, WHET_WRONG_SHAPE,
                      "input '%.200s' has the wrong shape: dimension %d is %" PRId64
                      ", but elsewhere in the inputs %.100s is %" PRId64,
                      info->name, axis, shape[axis], info->dimensions[axis]->name, expected);
    }
  }
  for (size_t i = 0; i < output_count; ++i) {
    const whet_tensor_info* info = descriptor->outputs[i];
    whet_tensor* output = WhetTensorAt(outputs, i);
    SetForm(context, i, dimension, /*after_run=*/false, output);
    dimension += info->rank;
    if (info->sized_by_run || WhetTensorBytes(output) <= WHET_MAX_TENSOR_BYTES) continue;
    return WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                    "at these sizes output '%.200s' would be over the limit of 1 TiB", info->name);
  }
  return true;
}

WHET_EXPORTED whet_status MODEL_output_shapes(whet_context* context, const whet_tensor* inputs,
                                              size_t input_count, whet_tensor* outputs,
                                              size_t output_count) {
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status) ||
      !Infer(context, inputs, input_count, outputs, output_count, &status)) {
    return status;
  }
  for (size_t i = 0; i < output_count; ++i) {
    const whet_tensor_info* info = context->model->tables->descriptor.outputs[i];
    whet_tensor* output = WhetTensorAt(outputs, i);
    output->bytes = info->sized_by_run ? info->max_bytes : WhetTensorBytes(output);
  }
  return status;
}

static bool SetBases(whet_context* context, const char* role, const whet_tensor_info* const* infos,
                     const whet_tensor* tensors, size_t count, char** bases, whet_status* status) {
  for (size_t i = 0; i < count; ++i) {
    const whet_tensor* tensor = WhetTensorAt(tensors, i);
    if (infos[i]->sized_by_run) continue;
    if (!WhetCheckData(role, infos[i], tensor, status)) return false;
    if (bases[i] == tensor->data) continue;
    bases[i] = tensor->data;
    ++context->frame.epoch;
    context->disjoint = false;
  }
  return true;
}

// An output that is sized by the run is written only when all else is done, so it needs no check.
static bool CheckDisjoint(const whet_descriptor* descriptor, const whet_tensor* inputs,
                          const whet_tensor* outputs, whet_status* status) {
  const size_t input_count = descriptor->input_count;
  for (size_t i = 0; i < descriptor->output_count; ++i) {
    if (descriptor->outputs[i]->sized_by_run) continue;
    const whet_tensor* output = WhetTensorAt(outputs, i);
    const uint64_t bytes = WhetTensorBytes(output);
    for (size_t j = 0; j < input_count + i; ++j) {
      if (j >= input_count && descriptor->outputs[j - input_count]->sized_by_run) continue;
      const whet_tensor* other =
          j < input_count ? WhetTensorAt(inputs, j) : WhetTensorAt(outputs, j - input_count);
      if (WhetOverlap(output->data, bytes, other->data, WhetTensorBytes(other))) {
        return WhetFail(status, WHET_INVALID_ARGUMENT, "output '%.200s' overlaps another tensor",
                        descriptor->outputs[i]->name);
      }
    }
  }
  return true;
}

// Copies an output that was sized by the run, and whose form is set, if `output` has room for it.
static bool Deliver(const whet_context* context, size_t number, whet_tensor* output,
                    whet_status* status) {
  const struct WhetTables* tables = context->model->tables;
  const uint64_t bytes = WhetTensorBytes(output);
  if (output->bytes < bytes) {
    *status = WhetSuccess();
    return WhetFail(status, WHET_OUTPUT_TOO_SMALL,
                    "output '%.200s' turned out to need %" PRIu64 " bytes, but has %" PRIu64
                    "; its size is known only after a run, so get it with fetch_output",
                    tables->descriptor.outputs[number]->name, bytes, output->bytes);
  }
  const struct WhetAddress from = tables->results[number];
  if (bytes > 0) memcpy(output->data, context->frame.bases[from.base] + from.offset, bytes);
  return true;
}

static void DeliverAll(const whet_context* context, whet_tensor* outputs, whet_status* status) {
  const whet_descriptor* descriptor = &context->model->tables->descriptor;
  int64_t dimension = FirstDimensionOf(descriptor, 0);
  for (size_t i = 0; i < descriptor->output_count; dimension += descriptor->outputs[i++]->rank) {
    if (!descriptor->outputs[i]->sized_by_run) continue;
    whet_tensor* output = WhetTensorAt(outputs, i);
    SetForm(context, i, dimension, /*after_run=*/true, output);
    if (output->data) {
      Deliver(context, i, output, status);
    } else {
      output->bytes = WhetTensorBytes(output);
    }
  }
}

struct Run {
  whet_context* context;
  whet_status* status;
};

static void RunFrame(void* argument) {
  const struct Run* run = argument;
  whet_context* context = run->context;
  context->has_results = WhetFrameRun(&context->frame, context->step_ns, run->status);
}

WHET_EXPORTED whet_status MODEL_run(whet_context* context, const whet_tensor* inputs,
                                    size_t input_count, whet_tensor* outputs, size_t output_count) {
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status)) return status;
  context->has_results = false;
  if (!Infer(context, inputs, input_count, outputs, output_count, &status)) return status;
  const whet_descriptor* descriptor = &context->model->tables->descriptor;
  char** bases = context->frame.bases + kWhetFirstTensor;
  if (!SetBases(context, "input", descriptor->inputs, inputs, input_count, bases, &status) ||
      !SetBases(context, "output", descriptor->outputs, outputs, output_count, bases + input_count,
                &status) ||
      !(context->disjoint || CheckDisjoint(descriptor, inputs, outputs, &status))) {
    return status;
  }
  context->disjoint = true;
  WhetPoolRun(context->model->resources.pool, RunFrame, &(struct Run){context, &status});
  if (context->has_results) {
    DeliverAll(context, outputs, &status);
  } else if (context->libraries) {
    context->model->tables->libraries->failed(context->libraries, &status);
  }
  return status;
}

WHET_EXPORTED whet_status MODEL_fetch_output(whet_context* context, size_t position,
                                             whet_tensor* output) {
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status)) return status;
  const whet_descriptor* descriptor = &context->model->tables->descriptor;
  if (position >= descriptor->output_count || !descriptor->outputs[position]->sized_by_run) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has no output %zu that is sized by the run",
             position);
  } else if (!context->has_results) {
    WhetFail(
        &status, WHET_INVALID_ARGUMENT,
        "there is nothing to fetch: the context has not run, or has failed or been given other "
        "sizes since");
  } else if (WhetCheckArray("output", output, 1, descriptor->outputs + position, 1, &status)) {
    SetForm(context, position, FirstDimensionOf(descriptor, position), /*after_run=*/true, output);
    if (WhetCheckData("output", descriptor->outputs[position], output, &status)) {
      Deliver(context, position, output, &status);
    }
  }
  return status;
}
