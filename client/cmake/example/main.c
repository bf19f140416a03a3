// Classifies two rows: a dense layer whose weights are packed at start-up, then a softmax.

#include <stdio.h>
#include <stdlib.h>

#include "dense.h"
#include "softmax.h"

enum { kRows = 2, kFeatures = 8, kClasses = 3 };

static void check(whet_status status) {
  if (status.code == WHET_OK) return;
  fprintf(stderr, "%s\n", status.message);
  exit(1);
}

static whet_tensor matrix(float* data, int64_t rows, int64_t columns) {
  const uint64_t bytes = rows * columns * sizeof(float);
  return (whet_tensor){sizeof(whet_tensor), WHET_F32, data, bytes, 2, {rows, columns}};
}

// Puts the weights in the order that the kernel reads them. The caller frees the result.
static void* pack_weights(uint64_t bytes) {
  float w[kClasses * kFeatures];
  float b[kClasses] = {0.5F, 0, -0.5F};
  for (int i = 0; i < kClasses * kFeatures; ++i) w[i] = (float)(i % 5 - 2) / 4;
  const whet_tensor weights[] = {matrix(w, kClasses, kFeatures),
                                 {sizeof(whet_tensor), WHET_F32, b, sizeof b, 1, {kClasses}}};

  const uint64_t lines = (bytes + WHET_PACKED_ALIGNMENT - 1) / WHET_PACKED_ALIGNMENT;
  void* packed = aligned_alloc(WHET_PACKED_ALIGNMENT, lines * WHET_PACKED_ALIGNMENT);
  check(dense_prepack(NULL, weights, 2, packed, bytes));
  return packed;
}

int main(void) {
  const whet_descriptor* descriptor;
  check(dense_describe(&descriptor));
  void* packed = pack_weights(descriptor->packed_bytes);
  const whet_options options = {
      .struct_size = sizeof options, .packed = packed, .packed_bytes = descriptor->packed_bytes};

  whet_model *dense, *softmax;
  whet_context *dense_context, *softmax_context;
  check(dense_model_create(&options, &dense));
  check(dense_context_create(dense, &dense_context));
  check(softmax_model_create(NULL, &softmax));
  check(softmax_context_create(softmax, &softmax_context));

  float x[kRows * kFeatures], y[kRows * kClasses], p[kRows * kClasses];
  for (int i = 0; i < kRows * kFeatures; ++i) x[i] = (float)(i % 3);
  whet_tensor features = matrix(x, kRows, kFeatures);
  whet_tensor scores = matrix(y, kRows, kClasses);
  whet_tensor probabilities = matrix(p, kRows, kClasses);
  check(dense_run(dense_context, &features, 1, &scores, 1));
  check(softmax_run(softmax_context, &scores, 1, &probabilities, 1));
  for (int i = 0; i < kRows * kClasses; ++i) {
    printf("%.4f%c", p[i], (i + 1) % kClasses ? ' ' : '\n');
  }

  check(softmax_context_destroy(softmax_context));
  check(softmax_model_destroy(softmax));
  check(dense_context_destroy(dense_context));
  check(dense_model_destroy(dense));
  free(packed);
  return 0;
}
