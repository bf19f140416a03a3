// The functions that describe a model, pack its weights, and create and destroy it.

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/checksum.h"
#include "compiler/runtime/cpu.h"
#include "compiler/runtime/handles.h"

char WhetHandleOwner;

whet_status WhetDescribe(const struct WhetTables* tables, const whet_descriptor** descriptor) {
  whet_status status = WhetSuccess();
  if (!WhetCheckNotNull((const void*)descriptor, "descriptor", &status)) return status;
  *descriptor = &tables->descriptor;
  return status;
}

static uint64_t ChecksumOf(const struct WhetPart* part, const char* packed, struct WhetPool* pool) {
  return WhetChecksum(packed + part->offset, part->bytes, pool);
}

// The header comes last, so that nothing half packed is ever accepted.
static void Seal(const struct WhetTables* tables, char* packed, struct WhetPool* pool) {
  for (int64_t i = 1; i < tables->part_count; ++i) {
    const struct WhetPart* part = &tables->parts[i];
    *(uint64_t*)(packed + part->checksum_offset) = ChecksumOf(part, packed, pool);
  }
  struct WhetPackedHeader header = tables->header;
  header.checksum = ChecksumOf(tables->parts, packed, pool);
  *(struct WhetPackedHeader*)packed = header;
}

static bool CheckPrepack(const struct WhetTables* tables, const whet_tensor* weights, size_t count,
                         const void* packed, uint64_t packed_bytes, whet_status* status) {
  if (tables->baked) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "the weights are baked in; to replace them, compile with --weights runtime");
  }
  if (!WhetCheckNotNull(packed, "packed", status) ||
      !WhetCheckArray("weight", weights, count, tables->descriptor.weights,
                      tables->descriptor.weight_count, status)) {
    return false;
  }
  if ((uintptr_t)packed % WHET_PACKED_ALIGNMENT != 0 ||
      packed_bytes < tables->descriptor.packed_bytes) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "`packed` needs %" PRIu64 " bytes, aligned to %d",
                    tables->descriptor.packed_bytes, WHET_PACKED_ALIGNMENT);
  }
  for (size_t i = 0; i < count; ++i) {
    const whet_tensor_info* info = tables->descriptor.weights[i];
    const whet_tensor* weight = WhetTensorAt(weights, i);
    if (!WhetCheckForm("weight", info, weight, status) ||
        !WhetCheckData("weight", info, weight, status)) {
      return false;
    }
    if (WhetOverlap(weight->data, info->max_bytes, packed, tables->descriptor.packed_bytes)) {
      return WhetFail(status, WHET_INVALID_ARGUMENT, "weight '%.200s' overlaps `packed`",
                      info->name);
    }
  }
  return WhetCheckCpu(tables, status);
}

whet_status WhetPrepack(const struct WhetTables* tables, const whet_options* options,
                        const whet_tensor* weights, size_t weight_count, void* packed,
                        uint64_t packed_bytes) {
  whet_status status = WhetSuccess();
  whet_options chosen = {0};
  if (!WhetReadOptions(options, tables->descriptor.threads, &chosen, &status) ||
      !CheckPrepack(tables, weights, weight_count, packed, packed_bytes, &status)) {
    return status;
  }
  struct WhetPool* pool = WhetPoolCreate(chosen.threads);
  struct WhetFrame frame;
  if (WhetFrameInit(&frame, &tables->prepack, pool, chosen.threads) && pool) {
    frame.bases[kWhetPacked] = packed;
    for (size_t i = 0; i < weight_count; ++i) {
      frame.bases[kWhetFirstTensor + i] = WhetTensorAt(weights, i)->data;
    }
    // Gaps are cleared so that equal weights give equal bytes.
    memset(packed, 0, tables->descriptor.packed_bytes);
    if (WhetFrameRun(&frame, NULL, &status)) Seal(tables, packed, pool);
  } else {
    WhetFail(&status, WHET_OUT_OF_RESOURCES, "there is too little memory, or too few threads");
  }
  WhetFrameRelease(&frame);
  WhetPoolDestroy(pool);
  return status;
}

static bool CheckWeights(const struct WhetTables* tables, const whet_options* options,
                         whet_status* status) {
  if (!tables->baked) {
    return WhetCheckPacked(&tables->header, options->packed, options->packed_bytes, status);
  }
  return !options->packed ||
         WhetFail(status, WHET_WRONG_WEIGHTS,
                  "the weights are baked in; to replace them, compile with --weights runtime");
}

// Reads only the parts that runs will. REQUIRES: CheckWeights has passed.
static bool CheckUndamaged(const struct WhetTables* tables, const whet_options* options,
                           struct WhetPool* pool, whet_status* status) {
  const struct WhetPackedHeader* header = options->packed;
  if (!header || header->version == kWhetPackedWithoutChecksum) return true;
  if (options->flags & WHET_SKIP_CHECKSUM) return true;
  const char* packed = options->packed;
  for (int64_t i = 0; i < tables->part_count; ++i) {
    const struct WhetPart* part = &tables->parts[i];
    if (part->used &&
        *(const uint64_t*)(packed + part->checksum_offset) != ChecksumOf(part, packed, pool)) {
      return WhetFail(status, WHET_WRONG_WEIGHTS,
                      "the packed weights are damaged: their checksum does not match; copy them "
                      "anew, or run `whet pack` again");
    }
  }
  return true;
}

static void AdviseBakedWeights(const struct WhetTables* tables) {
  for (int64_t i = 0; i < tables->part_count; ++i) {
    const struct WhetPart* part = &tables->parts[i];
    const int64_t begin = i == 0 ? 0 : part->offset;  // The header shares the first one's page.
    if (part->used) WhetAdviseHugePages(tables->baked + begin, part->offset + part->bytes - begin);
  }
}

// The first context makes the driver compile the kernels, and uploads the weights.
static bool StartDevice(whet_model* model, whet_status* status) {
  const struct WhetDeviceFunctions* functions = model->tables->device;
  model->resources.device = functions->create(/*ordinal=*/0, status);
  if (!model->resources.device) return false;
  struct WhetDeviceContext* first = functions->create_context(
      model->resources.device, model->tables->device_tables, model->packed, /*lazy=*/false, status);
  functions->destroy_context(first);
  return first != NULL;
}

// Gives the model a pool, libraries and a device of its own.
static bool StartResources(whet_model* model, const whet_options* options, whet_status* status) {
  const struct WhetTables* tables = model->tables;
  struct WhetShared* own = &model->resources;
  *own = (struct WhetShared){WhetPoolCreateBorrowing(options->threads, options->borrow_threads),
                             options->threads};
  if (!own->pool) {
    return WhetFail(status, WHET_OUT_OF_RESOURCES, "cannot start %d threads", own->threads);
  }
  if (tables->baked) AdviseBakedWeights(tables);
  if (!CheckUndamaged(tables, options, own->pool, status)) return false;
  if (tables->device && !StartDevice(model, status)) return false;
  if (!tables->libraries) return true;
  own->libraries = tables->libraries->create(own->threads, status);
  if (!own->libraries) return false;
  // The first context makes the libraries load, and lay out the weights.
  tables->libraries->destroy_context(tables->libraries->create_context(
      own->libraries, tables, model->packed, /*lazy=*/false, status));
  return status->code == WHET_OK;
}

static struct WhetLimits LimitsOf(const struct WhetTables* tables, const whet_options* options) {
  enum { kDefaultTurns = 10000000 };
  struct WhetLimits limits = {options->max_turns, options->max_context_bytes};
  if (limits.turns == 0) limits.turns = kDefaultTurns;
  if (limits.bytes == 0 && tables->descriptor.context_bytes == 0) {
    limits.bytes = WhetUsableMemoryBytes() / 2;
  }
  return limits;
}

whet_status WhetModelCreate(const struct WhetTables* tables, const struct WhetShared* shared,
                            const whet_options* options, whet_model** model) {
  whet_status status = WhetSuccess();
  whet_options chosen = {0};
  if (!WhetCheckNotNull((const void*)model, "model", &status)) return status;
  *model = NULL;
  if (!WhetReadOptions(options, tables->descriptor.threads, &chosen, &status) ||
      !WhetCheckCpu(tables, &status) || !CheckWeights(tables, &chosen, &status)) {
    return status;
  }
  whet_model* made = malloc(sizeof *made);
  if (!made) {
    WhetFail(&status, WHET_OUT_OF_RESOURCES, "there is too little memory");
    return status;
  }
  *made = (whet_model){&WhetHandleOwner, tables, tables->baked ? tables->baked : chosen.packed};
  made->limits = LimitsOf(tables, &chosen);
  if (shared) {
    made->resources = *shared;
    made->borrowed = true;
  } else if (!StartResources(made, &chosen, &status)) {
    MODEL_model_destroy(made);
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
  if (!model->borrowed) {
    WhetPoolDestroy(model->resources.pool);
    if (model->tables->libraries) model->tables->libraries->destroy(model->resources.libraries);
    if (model->tables->device) model->tables->device->destroy(model->resources.device);
  }
  free(model);
  return status;
}
