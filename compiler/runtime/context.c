// The functions of interface.h that create a context and profile its runs.

#include <inttypes.h>
#include <stdlib.h>

#include "compiler/runtime/handles.h"

WHET_EXPORTED whet_status MODEL_context_create(whet_model* model, whet_context** context) {
  whet_status status = WhetSuccess();
  if (!WhetCheckNotNull((const void*)context, "context", &status)) return status;
  *context = NULL;
  if (!WhetCheckHandle(model, "model", &status)) return status;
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
  whet_status status = WhetSuccess();
  if (!context || !WhetCheckHandle(context, "context", &status)) return status;
  if (context->libraries) kWhetTables.libraries->destroy_context(context->libraries);
  atomic_fetch_sub(&context->model->contexts, 1);
  WhetFrameRelease(&context->frame);
  free(context);
  return status;
}

WHET_EXPORTED whet_status MODEL_profile(whet_context* context, int64_t* step_ns,
                                        size_t step_count) {
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status)) return status;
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
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status) || !WhetCheckNotNull(info, "info", &status) ||
      !WhetCheckStructSize("whet_step_info", info->struct_size, &status)) {
    return status;
  }
  if (step >= kDescriptor->step_count) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has %" PRIu32 " steps, and no step %zu",
             kDescriptor->step_count, step);
    return status;
  }
  whet_step_info full = *kDescriptor->steps[step];
  if (context->evaluated) {
    const struct WhetStep* own = &kWhetTables.run.steps[step];
    const struct WhetChoice* choice = WhetChoose(own, context->values);
    full.backend = choice->backend;
    full.implementation = choice->implementation;
    full.recorded_us = WhetPredictUs(own->timings, own->timing_count, context->values[own->work]);
  }
  WhetCopyCommonFields(info, &full, info->struct_size, sizeof full);
  return status;
}
