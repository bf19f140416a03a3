// A user's program for a model called `m` with one input and one output of fixed sizes. It prints
// the target that runs and then all of them, and turns x.bin into y.bin. It takes m.pack if the
// model needs one, and first makes that from w.bin if there is none.

#include <stdio.h>
#include <stdlib.h>

#include "m.h"

static void Must(whet_status status) {
  if (status.code == WHET_OK) return;
  fprintf(stderr, "%s\n", status.message);
  exit(status.code);
}

static whet_tensor TensorFor(const whet_tensor_info* info) {
  whet_tensor tensor = {sizeof tensor, info->type, malloc(info->max_bytes), info->max_bytes,
                        info->rank};
  for (int axis = 0; axis < info->rank; ++axis) tensor.shape[axis] = info->dimensions[axis]->lowest;
  return tensor;
}

static int Read(const char* path, void* data, size_t bytes) {
  FILE* file = fopen(path, "rb");
  return file && fread(data, 1, bytes, file) == bytes && fclose(file) == 0;
}

static int Write(const char* path, const void* data, size_t bytes) {
  FILE* file = fopen(path, "wb");
  return file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0;
}

static void* Pack(const whet_descriptor* descriptor) {
  void* packed = aligned_alloc(WHET_PACKED_ALIGNMENT, descriptor->packed_bytes);
  if (Read("m.pack", packed, descriptor->packed_bytes)) return packed;
  const whet_tensor weight = TensorFor(descriptor->weights[0]);
  if (!Read("w.bin", weight.data, weight.bytes)) abort();
  Must(m_prepack(NULL, &weight, 1, packed, descriptor->packed_bytes));
  if (!Write("m.pack", packed, descriptor->packed_bytes)) abort();
  return packed;
}

int main(void) {
  const whet_descriptor* descriptor = NULL;
  Must(m_describe(&descriptor));
  puts(descriptor->target);
  for (uint64_t i = 0; i < descriptor->target_count; ++i) puts(descriptor->targets[i]);

  whet_options options = {.struct_size = sizeof options, .packed_bytes = descriptor->packed_bytes};
  if (options.packed_bytes > 0) options.packed = Pack(descriptor);
  whet_model* model = NULL;
  whet_context* context = NULL;
  Must(m_model_create(&options, &model));
  Must(m_context_create(model, &context));

  const whet_tensor input = TensorFor(descriptor->inputs[0]);
  whet_tensor output = TensorFor(descriptor->outputs[0]);
  if (!Read("x.bin", input.data, input.bytes)) abort();
  Must(m_run(context, &input, 1, &output, 1));
  if (!Write("y.bin", output.data, output.bytes)) abort();
  Must(m_context_destroy(context));
  Must(m_model_destroy(model));
  return 0;
}
