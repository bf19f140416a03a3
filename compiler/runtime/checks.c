#include "compiler/runtime/checks.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compiler/runtime/cpu.h"

struct TypeFacts {
  const char* name;
  int bytes;
};

static struct TypeFacts FactsOf(int32_t type) {
  static const struct TypeFacts kFacts[] = {
      [WHET_F32] = {"f32", 4},   [WHET_U8] = {"u8", 1},   [WHET_I8] = {"i8", 1},
      [WHET_I32] = {"i32", 4},   [WHET_I64] = {"i64", 8}, [WHET_BOOL] = {"bool", 1},
      [WHET_F16] = {"f16", 2},   [WHET_F64] = {"f64", 8}, [WHET_I16] = {"i16", 2},
      [WHET_U16] = {"u16", 2},   [WHET_U32] = {"u32", 4}, [WHET_U64] = {"u64", 8},
      [WHET_BF16] = {"bf16", 2},
  };
  const bool known = (uint32_t)type < sizeof kFacts / sizeof *kFacts && kFacts[type].name;
  return known ? kFacts[type] : (struct TypeFacts){"an unknown type", 1};
}

bool WhetFail(whet_status* status, int32_t code, const char* format, ...) {
  status->code = code;
  va_list arguments;
  va_start(arguments, format);
  const size_t used = strlen(status->message);
  vsnprintf(status->message + used, sizeof status->message - used, format, arguments);
  va_end(arguments);
  // Names come from the model's file, and the message is one line that a terminal may show.
  for (char* c = status->message + used; *c; ++c) {
    if ((unsigned char)*c < ' ' || *c == '\x7f') *c = '?';
  }
  return false;
}

void WhetCopyCommonFields(void* to, const void* from, uint32_t size, uint32_t our_size) {
  const uint32_t common = size < our_size ? size : our_size;
  memcpy(to, from, common);
  memcpy(to, &common, sizeof common);
}

// Accepts any size that ends between two fields. A huge one means that it was never set.
bool WhetCheckStructSize(const char* name, uint32_t size, whet_status* status) {
  const uint32_t largest = 4096;
  return size == sizeof size || (size > 0 && size <= largest && size % sizeof(int64_t) == 0) ||
         WhetFail(status, WHET_INVALID_ARGUMENT,
                  "struct_size is %" PRIu32 ", but must be sizeof(%s)", size, name);
}

bool WhetReadOptions(const whet_options* given, int tuned_threads, whet_options* options,
                     whet_status* status) {
  static const whet_options kDefaults = {sizeof kDefaults};
  *options = kDefaults;
  if (!given) given = &kDefaults;
  if (!WhetCheckStructSize("whet_options", given->struct_size, status)) return false;
  WhetCopyCommonFields(options, given, given->struct_size, sizeof *options);
  uint64_t unknown = options->flags & ~(uint64_t)WHET_SKIP_CHECKSUM;
  for (size_t i = sizeof *options; i < given->struct_size; ++i) {
    unknown |= ((const uint8_t*)given)[i];
  }
  if (unknown) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "an option is set that this library does not know; set it to zero, or compile "
                    "the model with a newer Whet");
  }
  if (options->threads < 0) return WhetFail(status, WHET_INVALID_ARGUMENT, "`threads` is negative");
  if (options->threads == 0) options->threads = tuned_threads;
  const int usable = options->threads > 1 ? WhetUsableCpus() : 1;
  if (options->threads > usable) options->threads = usable;
  return true;
}

// How many dimensions the caller's struct has room for. Negative if it ends before them.
static int64_t ShapeRoom(const whet_tensor* tensor) {
  const int64_t bytes = (int64_t)tensor->struct_size - (int64_t)offsetof(whet_tensor, shape);
  const int64_t room = bytes / (int64_t)sizeof(int64_t);
  return room < WHET_MAX_RANK ? room : WHET_MAX_RANK;
}

whet_tensor* WhetTensorAt(const whet_tensor* tensors, size_t index) {
  return (whet_tensor*)((const char*)tensors + index * tensors->struct_size);
}

uint64_t WhetTensorBytes(const whet_tensor* tensor) {
  uint64_t bytes = FactsOf(tensor->type).bytes;
  for (int axis = 0; axis < tensor->rank; ++axis) {
    if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) bytes = UINT64_MAX;
  }
  return bytes;
}

bool WhetCheckCpu(const struct WhetTables* tables, whet_status* status) {
  const uint64_t missing = tables->cpu_features & ~WhetCpuFeatures();
  if (!missing) return true;
  WhetFail(status, WHET_UNSUPPORTED_CPU, "this CPU lacks");
  for (int feature = 0; feature < kWhetFeatureCount; ++feature) {
    if (missing >> feature & 1) WhetFail(status, status->code, " %s", WhetFeatureName(feature));
  }
  const whet_descriptor* descriptor = &tables->descriptor;
  if (descriptor->target_count == 1) {
    return WhetFail(status, status->code,
                    ", which the model was compiled to use; compile it for another --target");
  }
  WhetFail(status, status->code,
           ", so it can run none of the model's targets; compile it for another --target than");
  for (uint64_t i = 0; i < descriptor->target_count; ++i) {
    const char* target = descriptor->targets[i];
    WhetFail(status, status->code, "%s %.*s", i ? " or" : "", (int)strcspn(target, ","), target);
  }
  return false;
}

// Whether it is `expected`, or would be in the version that had no checksum.
static bool IsHeaderOf(struct WhetPackedHeader expected, const struct WhetPackedHeader* header) {
  expected.version = header->version;
  if (header->version != kWhetPackedWithoutChecksum) expected.checksum = header->checksum;
  return memcmp(header, &expected, sizeof expected) == 0;
}

bool WhetCheckPacked(const struct WhetPackedHeader* expected, const void* packed, uint64_t bytes,
                     whet_status* status) {
  const struct WhetPackedHeader* header = packed;
  const char* fault = NULL;
  if (!packed) {
    fault = "are missing: this model has none baked in, so give it what prepack wrote";
  } else if ((uintptr_t)packed % WHET_PACKED_ALIGNMENT != 0) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "the packed weights are not aligned to %d bytes",
                    WHET_PACKED_ALIGNMENT);
  } else if (bytes < sizeof *header ||
             memcmp(header->magic, expected->magic, sizeof header->magic) != 0) {
    fault = "were not written by prepack or `whet pack`";
  } else if (header->version != expected->version &&
             header->version != kWhetPackedWithoutChecksum) {
    fault = "are in another version's format; run `whet pack` again with this library";
  } else if (memcmp(header->graph_hash, expected->graph_hash, sizeof header->graph_hash) != 0) {
    fault = "are for another architecture than this model's";
  } else if (!IsHeaderOf(*expected, header)) {
    fault = "are in another layout than this library reads; run `whet pack` again with this one";
  } else if (bytes < header->total_bytes) {
    return WhetFail(status, WHET_WRONG_WEIGHTS,
                    "the packed weights are cut short: %" PRIu64 " of %" PRIu64 " bytes", bytes,
                    header->total_bytes);
  }
  return !fault || WhetFail(status, WHET_WRONG_WEIGHTS, "the packed weights %s", fault);
}

bool WhetCheckArray(const char* role, const whet_tensor* tensors, size_t count,
                    const whet_tensor_info* const* infos, size_t expected, whet_status* status) {
  if (count != expected) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "the model has %zu %s%s, not %zu", expected,
                    role, expected == 1 ? "" : "s", count);
  }
  if (count > 0 && !tensors) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "the array of %ss is null", role);
  }
  if (count > 0 && !WhetCheckStructSize("whet_tensor", tensors->struct_size, status)) return false;
  for (size_t i = 0; i < count; ++i) {
    if (ShapeRoom(tensors) < infos[i]->rank ||
        WhetTensorAt(tensors, i)->struct_size != tensors->struct_size) {
      return WhetFail(status, WHET_INVALID_ARGUMENT,
                      "struct_size of %s %zu must be sizeof(whet_tensor)", role, i);
    }
  }
  return true;
}

static bool HasFixedDimensions(const whet_tensor_info* info, const whet_tensor* tensor) {
  if (tensor->rank != info->rank) return false;
  for (int axis = 0; axis < info->rank; ++axis) {
    const whet_dimension* dimension = info->dimensions[axis];
    if (!*dimension->name && tensor->shape[axis] != dimension->lowest) return false;
  }
  return true;
}

bool WhetCheckForm(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status) {
  if (tensor->type != info->type) {
    return WhetFail(status, WHET_WRONG_TYPE, "%s '%.200s' has the wrong type: %s, but must be %s",
                    role, info->name, FactsOf(tensor->type).name, FactsOf(info->type).name);
  }
  if (HasFixedDimensions(info, tensor)) return true;
  WhetFail(status, WHET_WRONG_SHAPE, "%s '%.200s' has the wrong shape: [", role, info->name);
  for (int axis = 0; axis < tensor->rank && axis < ShapeRoom(tensor); ++axis) {
    WhetFail(status, status->code, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  }
  WhetFail(status, status->code, "], but must be [");
  for (int axis = 0; axis < info->rank; ++axis) {
    const whet_dimension* dimension = info->dimensions[axis];
    WhetFail(status, status->code, "%s%s", axis ? ", " : "", dimension->name);
    if (!*dimension->name) WhetFail(status, status->code, "%" PRId64, dimension->lowest);
  }
  return WhetFail(status, status->code, "]");
}

bool WhetCheckData(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status) {
  const uint64_t needed = WhetTensorBytes(tensor);
  const int alignment = FactsOf(tensor->type).bytes;
  if (needed == 0) return true;
  if (!tensor->data) {
    return WhetFail(status, WHET_INVALID_ARGUMENT, "the data of %s '%.200s' is null", role,
                    info->name);
  }
  if ((uintptr_t)tensor->data % alignment != 0) {
    return WhetFail(status, WHET_INVALID_ARGUMENT,
                    "the data of %s '%.200s' is not aligned to %d bytes", role, info->name,
                    alignment);
  }
  return tensor->bytes >= needed ||
         WhetFail(status, WHET_INVALID_ARGUMENT,
                  "%s '%.200s' needs %" PRIu64 " bytes, but has %" PRIu64, role, info->name, needed,
                  tensor->bytes);
}

bool WhetOverlap(const void* a, uint64_t a_bytes, const void* b, uint64_t b_bytes) {
  return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a < (uintptr_t)b + b_bytes &&
         (uintptr_t)b < (uintptr_t)a + a_bytes;
}
