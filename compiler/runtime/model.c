// The functions of interface.h that describe a model, pack its weights and create it.

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/checksum.h"
#include "compiler/runtime/cpu.h"
#include "compiler/runtime/handles.h"

static bool ReadOptions(const whet_options* given, whet_options* options, whet_status* status) {
  if (!WhetReadOptions(given, options, status)) return false;
  if (options->threads == 0) options->threads = kDescriptor->threads;
  const int usable = options->threads > 1 ? WhetUsableCpus() : 1;
  if (options->threads > usable) options->threads = usable;
  return true;
}

WHET_EXPORTED whet_status MODEL_describe(const whet_descriptor** descriptor) {
  whet_status status = WhetSuccess();
  if (WhetCheckNotNull((const void*)descriptor, "descriptor", &status)) *descriptor = kDescriptor;
  return status;
}

static uint64_t ChecksumOf(const void* packed, struct WhetPool* pool) {
  const size_t skipped = sizeof kWhetTables.header;
  return WhetChecksum((const char*)packed + skipped, kWhetTables.header.total_bytes - skipped,
                      pool);
}

static bool CheckPrepack(const whet_tensor* weights, size_t count, const void* packed,
                         uint64_t packed_bytes, whet_status* status) {
  if (kWhetTables.baked) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "the weights are baked in; to replace them, compile with --weights runtime");
  }
  if (!WhetCheckNotNull(packed, "packed", status) ||
      !WhetCheckArray("weight", weights, count, kDescriptor->weights, kDescriptor->weight_count,
                      status)) {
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
  whet_status status = WhetSuccess();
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
    if (WhetRunFrame(&frame, NULL, &status)) {
      struct WhetPackedHeader header = kWhetTables.header;
      header.checksum = ChecksumOf(packed, pool);
      *(struct WhetPackedHeader*)packed = header;
    }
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

// REQUIRES: CheckWeights has passed.
static bool CheckUndamaged(const whet_options* options, struct WhetPool* pool,
                           whet_status* status) {
  const struct WhetPackedHeader* header = options->packed;
  if (!header || header->version == kWhetPackedWithoutChecksum) return true;
  return (options->flags & WHET_SKIP_CHECKSUM) || header->checksum == ChecksumOf(header, pool) ||
         WhetFail(status, WHET_WRONG_WEIGHTS,
                  "the packed weights are damaged: their checksum does not match; copy them anew, "
                  "or run `whet pack` again");
}

static bool StartLibraries(whet_model* model, whet_status* status) {
  if (!kWhetTables.libraries) return true;
  model->libraries =
      kWhetTables.libraries->create(kWhetTables.library_calls, kWhetTables.library_call_count,
                                    model->packed, model->threads, status);
  return model->libraries != NULL;
}

WHET_EXPORTED whet_status MODEL_model_create(const whet_options* options, whet_model** model) {
  whet_status status = WhetSuccess();
  whet_options chosen = {0};
  if (!WhetCheckNotNull((const void*)model, "model", &status)) return status;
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
  if (!CheckUndamaged(&chosen, pool, &status) || !StartLibraries(made, &status)) {
    WhetPoolDestroy(pool);
    free(made);
    return status;
  }
  *model = made;
  return status;
}

WHET_EXPORTED whet_status MODEL_model_destroy(whet_model* model) {
  whet_status status = WhetSuccess();
  if (!model || !WhetCheckHandle(model, "model", &status)) return status;
  if (atomic_load(&model->contexts) > 0) {
    WhetFail(&status, WHET_INVALID_ARGUMENT, "the model still has contexts; destroy them first");
    return status;
  }
  WhetPoolDestroy(model->pool);
  if (model->libraries) kWhetTables.libraries->destroy(model->libraries);
  free(model);
  return status;
}
