// A user's program, with two models in it: `dense`, whose weights come at run time, and
// `embedding`, whose weights are baked in. c_program_test.cc builds all three.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dense.h"
#include "embedding.h"

#define EXPECT(condition)                            \
  do {                                               \
    if (!(condition)) {                              \
      printf("line %d: %s\n", __LINE__, #condition); \
      exit(1);                                       \
    }                                                \
  } while (0)

enum { kRows = 5, kIn = 7, kOut = 35 };

static void Must(whet_status status) {
  if (status.code == WHET_OK) return;
  printf("%s\n", status.message);
  exit(status.code);
}

static void UseEmbedding(whet_context* foreign) {
  whet_model* model = NULL;
  whet_context* context = NULL;
  Must(embedding_model_create(NULL, &model));
  Must(embedding_context_create(model, &context));

  int32_t ids[2] = {9, 3};
  float rows[2][4];
  const whet_tensor input = {sizeof input, WHET_I32, ids, sizeof ids, 1, {2}};
  whet_tensor output = {sizeof output, 0, rows, sizeof rows, 0, {0}};
  int64_t step_ns = 0;
  Must(embedding_profile(context, &step_ns, 1));
  Must(embedding_run(context, &input, 1, &output, 1));
  EXPECT(rows[0][1] == 37 && rows[1][3] == 15 && step_ns > 0);

  ids[1] = 10;
  EXPECT(embedding_run(context, &input, 1, &output, 1).code == WHET_INDEX_OUT_OF_RANGE);
  EXPECT(embedding_run(foreign, &input, 1, &output, 1).code == WHET_INVALID_ARGUMENT);
  EXPECT(embedding_model_destroy(model).code == WHET_INVALID_ARGUMENT);
  Must(embedding_context_destroy(context));
  Must(embedding_model_destroy(model));
}

static void Misuse(whet_context* context, whet_tensor input, whet_tensor output) {
  whet_tensor bad = output;
  --bad.bytes;
  EXPECT(strstr(dense_run(context, &input, 1, &bad, 1).message, "needs 700 bytes, but has 699"));
  bad = output;
  bad.data = input.data;
  EXPECT(strstr(dense_run(context, &input, 1, &bad, 1).message, "overlaps"));
  bad.data = (char*)output.data + 1;
  EXPECT(strstr(dense_run(context, &input, 1, &bad, 1).message, "not aligned"));
  bad.data = NULL;
  EXPECT(strstr(dense_run(context, &input, 1, &bad, 1).message, "is null"));
  bad.struct_size = 0;
  EXPECT(strstr(dense_run(context, &input, 1, &bad, 1).message, "struct_size"));
  EXPECT(dense_run(NULL, &input, 1, &output, 1).code == WHET_INVALID_ARGUMENT);
  EXPECT(dense_run(context, NULL, 1, &output, 1).code == WHET_INVALID_ARGUMENT);
  bad = input;
  bad.shape[0] = -1;
  EXPECT(dense_run(context, &bad, 1, &output, 1).code == WHET_SIZE_OUT_OF_RANGE);
  bad.rank = 1000;
  EXPECT(dense_run(context, &bad, 1, &output, 1).code == WHET_WRONG_SHAPE);
  bad.type = -5;
  EXPECT(dense_run(context, &bad, 1, &output, 1).code == WHET_WRONG_TYPE);
}

int main(void) {
  const whet_descriptor* descriptor = NULL;
  Must(dense_describe(&descriptor));
  EXPECT(descriptor->abi_version == WHET_ABI_VERSION && descriptor->weight_count == 1);

  static float w[kOut][kIn];
  static float x[kRows][kIn];
  for (int k = 0; k < kIn; ++k) {
    for (int n = 0; n < kOut; ++n) w[n][k] = (float)(n - 2 * k);
    for (int m = 0; m < kRows; ++m) x[m][k] = (float)(m + k);
  }
  const whet_tensor weight = {sizeof weight, WHET_F32, w, sizeof w, 2, {kOut, kIn}};
  void* packed = aligned_alloc(WHET_PACKED_ALIGNMENT, descriptor->packed_bytes);
  Must(dense_prepack(NULL, &weight, 1, packed, descriptor->packed_bytes));

  const whet_options options = {.struct_size = sizeof options,
                                .threads = 2,
                                .packed = packed,
                                .packed_bytes = descriptor->packed_bytes};
  whet_model* model = NULL;
  whet_context* context = NULL;
  Must(dense_model_create(&options, &model));
  Must(dense_context_create(model, &context));

  const whet_tensor input = {sizeof input, WHET_F32, x, sizeof x, 2, {kRows, kIn}};
  whet_tensor output = {.struct_size = sizeof output};
  Must(dense_output_shapes(context, &input, 1, &output, 1));
  EXPECT(output.rank == 2 && output.shape[0] == kRows && output.shape[1] == kOut);
  float* y = output.data = malloc(output.bytes);
  Misuse(context, input, output);
  Must(dense_run(context, &input, 1, &output, 1));
  for (int i = 0; i < kRows * kOut; ++i) {
    float sum = 0;
    for (int k = 0; k < kIn; ++k) sum += x[i / kOut][k] * w[i % kOut][k];
    EXPECT(y[i] == sum);
  }

  UseEmbedding(context);
  Must(dense_context_destroy(context));
  Must(dense_model_destroy(model));
  free(y);
  free(packed);
  printf("all right\n");
  return 0;
}
