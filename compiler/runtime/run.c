// The functions of interface.h that take tensors: they work out the sizes, and run the model.

#include <inttypes.h>

#include "compiler/runtime/handles.h"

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
  const struct WhetTables* tables = context->model->tables;
  for (uint32_t i = 0; i < tables->descriptor.symbol_count; ++i) {
    const struct WhetSymbol source = tables->symbols[i];
    const whet_dimension* symbol = tables->descriptor.symbols[i];
    const int64_t size = WhetTensorAt(inputs, source.input)->shape[source.axis];
    if (size < symbol->lowest || size > symbol->highest) {
      return WhetFail(status, WHET_SIZE_OUT_OF_RANGE,
                      "%.100s is %" PRId64 " in input '%.200s', outside the range %" PRId64
                      "..%" PRId64 " that the model was compiled for",
                      symbol->name, size, tables->descriptor.inputs[source.input]->name,
                      symbol->lowest, symbol->highest);
    }
    if (context->values[i] != size) context->evaluated = false;
    context->values[i] = size;
  }
  if (context->evaluated) return true;
  int64_t* results = context->values + tables->descriptor.symbol_count;
  for (int64_t i = 0; i < tables->formula_count; ++i) {
    results[i] = ApplyFormula(&tables->formulas[i], context->values);
  }
  context->evaluated = true;
  context->bound = false;
  return true;
}

// Checks the inputs' types and shapes, and sets those of the outputs.
static bool Infer(whet_context* context, const whet_tensor* inputs, size_t input_count,
                  whet_tensor* outputs, size_t output_count, whet_status* status) {
  if (!WhetCheckHandle(context, "context", status)) return false;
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

  const int32_t* dimension = context->model->tables->dimensions;
  for (size_t i = 0; i < input_count; ++i) {
    const whet_tensor_info* info = descriptor->inputs[i];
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
    output->type = descriptor->outputs[i]->type;
    output->rank = descriptor->outputs[i]->rank;
    for (int axis = 0; axis < output->rank; ++axis) {
      output->shape[axis] = context->values[*dimension++];
    }
  }
  return true;
}

WHET_EXPORTED whet_status MODEL_output_shapes(whet_context* context, const whet_tensor* inputs,
                                              size_t input_count, whet_tensor* outputs,
                                              size_t output_count) {
  whet_status status = WhetSuccess();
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

static bool CheckDisjoint(const whet_descriptor* descriptor, const whet_tensor* inputs,
                          const whet_tensor* outputs, whet_status* status) {
  const size_t input_count = descriptor->input_count;
  for (size_t i = 0; i < descriptor->output_count; ++i) {
    const whet_tensor* output = WhetTensorAt(outputs, i);
    const uint64_t bytes = WhetTensorBytes(output);
    for (size_t j = 0; j < input_count + i; ++j) {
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

WHET_EXPORTED whet_status MODEL_run(whet_context* context, const whet_tensor* inputs,
                                    size_t input_count, whet_tensor* outputs, size_t output_count) {
  whet_status status = WhetSuccess();
  if (!Infer(context, inputs, input_count, outputs, output_count, &status)) return status;
  const whet_descriptor* descriptor = &context->model->tables->descriptor;
  char** bases = context->frame.bases + kWhetFirstTensor;
  if (!SetBases(context, "input", descriptor->inputs, inputs, input_count, bases, &status) ||
      !SetBases(context, "output", descriptor->outputs, outputs, output_count, bases + input_count,
                &status)) {
    return status;
  }
  if (!context->bound) {
    if (!CheckDisjoint(descriptor, inputs, outputs, &status)) return status;
    WhetFrameBind(&context->frame, context->values);
    context->bound = true;
  }
  if (!WhetRunFrame(&context->frame, context->step_ns, &status) && context->libraries) {
    context->model->tables->libraries->failed(context->libraries, &status);
  }
  return status;
}
