// The functions of interface.h that create a context and profile its runs.

#include <inttypes.h>
#include <stdlib.h>

#include "compiler/runtime/handles.h"

static bool AttachLibraries(whet_context* context, whet_status* status) {
  const whet_model* model = context->model;
  const struct WhetLibraryFunctions* functions = model->tables->libraries;
  if (!functions) return true;
  context->libraries = functions->create_context(model->resources.libraries, model->tables,
                                                 model->packed, /*lazy=*/model->borrowed, status);
  if (!context->libraries) return false;
  context->frame.bases[kWhetLibrarySlots] = (char*)functions->slots(context->libraries);
  return true;
}

static bool AttachDevice(whet_context* context, whet_status* status) {
  const whet_model* model = context->model;
  const struct WhetTables* tables = model->tables;
  struct WhetFrame* frame = &context->frame;
  if (!tables->device) return true;
  frame->device = tables->device->create_context(model->resources.device, tables->device_tables,
                                                 model->packed, /*lazy=*/model->borrowed, status);
  if (!frame->device || !tables->device->resize(frame->device, &frame->device_arena,
                                                tables->run.device_arena_bytes, status)) {
    return false;
  }
  frame->bases[kWhetDeviceSlots] = (char*)tables->device->slots(frame->device);
  frame->bases[kWhetDeviceArena] = frame->device_arena.data;
  return true;
}

WHET_EXPORTED whet_status MODEL_context_create(whet_model* model, whet_context** context) {
  whet_status status = WhetSuccess();
  if (!WhetCheckNotNull((const void*)context, "context", &status)) return status;
  *context = NULL;
  if (!WhetCheckHandle(model, "model", &status)) return status;
  const struct WhetTables* tables = model->tables;
  const size_t value_count = tables->descriptor.symbol_count + tables->formula_count;
  whet_context* made = calloc(1, sizeof *made + value_count * sizeof *made->values);
  if (!made ||
      !WhetFrameInit(&made->frame, &tables->run, model->resources.pool, model->resources.threads)) {
    if (made) WhetFrameRelease(&made->frame);
    free(made);
    WhetFail(&status, WHET_OUT_OF_RESOURCES,
             "cannot reserve the %" PRId64 " bytes that the model's largest sizes need",
             tables->run.arena_bytes + model->resources.threads * tables->run.scratch_bytes);
    return status;
  }
  made->owner = &WhetHandleOwner;
  made->model = model;
  made->frame.tables = tables;
  made->frame.values = made->values;
  made->frame.limits = model->limits;
  made->frame.bases[kWhetPacked] = (char*)model->packed;
  atomic_fetch_add(&model->contexts, 1);
  if (AttachLibraries(made, &status) && AttachDevice(made, &status)) {
    *context = made;
  } else {
    MODEL_context_destroy(made);
  }
  return status;
}

WHET_EXPORTED whet_status MODEL_context_destroy(whet_context* context) {
  whet_status status = WhetSuccess();
  if (!context || !WhetCheckHandle(context, "context", &status)) return status;
  const struct WhetTables* tables = context->model->tables;
  if (context->libraries) tables->libraries->destroy_context(context->libraries);
  WhetFrameRelease(&context->frame);
  if (context->frame.device) tables->device->destroy_context(context->frame.device);
  atomic_fetch_sub(&context->model->contexts, 1);
  free(context);
  return status;
}

WHET_EXPORTED whet_status MODEL_profile(whet_context* context, int64_t* step_ns,
                                        size_t step_count) {
  whet_status status = WhetSuccess();
  if (!WhetCheckHandle(context, "context", &status)) return status;
  const uint32_t steps = context->model->tables->descriptor.step_count;
  if (step_ns && step_count != steps) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has %" PRIu32 " steps, not %zu", steps,
             step_count);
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
  const struct WhetTables* tables = context->model->tables;
  if (step >= tables->descriptor.step_count) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model has %" PRIu32 " steps, and no step %zu",
             tables->descriptor.step_count, step);
    return status;
  }
  whet_step_info full = *tables->descriptor.steps[step];
  const struct WhetStep* own = &tables->run.steps[step];
  if (context->evaluated && own->kind == kWhetCallStep) {
    const struct WhetChoice* choice = WhetChoose(own, context->values);
    full.backend = choice->backend;
    full.implementation = choice->implementation;
    full.recorded_us = WhetPredictUs(own->timings, own->timing_count, context->values[own->work]);
    if (context->frame.counted) full.recorded_us *= (double)context->frame.bindings[step].count;
  }
  WhetCopyCommonFields(info, &full, info->struct_size, sizeof full);
  return status;
}

struct WhetFrame* WhetFrameOf(whet_context* context) { return &context->frame; }
