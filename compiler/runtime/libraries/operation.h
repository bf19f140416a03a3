// A call of a vendor library as plain data: what compiler/backends makes of a workload, and the
// code in this folder carries out. Every field is eight bytes, so that those which depend on a
// model's sizes can be filled in by position.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

enum WhetBackendId { kWhetDnnl, kWhetBlas, kWhetBackendCount };

// The first three compute activation(scale * sum + bias + addend).
enum WhetKind {
  kWhetGemm,         // source[rows, terms] times weights[terms, columns]. No activation.
  kWhetDense,        // The same, with constant weights, a scale of 1, and matrices stored by rows.
  kWhetConvolution,  // From `terms` channels to `columns`, with a scale of 1.
  kWhetMaxPool,      // Pools have as many `terms` and `groups` as `columns`.
  kWhetSumPool,      // Times the scale.
  kWhetSoftmax,      // Along the columns of [rows, columns, the source's column_stride].
  kWhetMap,          // The activation of `rows` elements, with one column.
  kWhetNormalize,    // Gives each of the rows mean 0 and variance 1. Only on a GPU.
};

enum WhetActivation { kWhetIdentity, kWhetRelu, kWhetClip, kWhetSigmoid, kWhetTanh, kWhetGelu };

// The fill is one byte that stands for the padding. Without it, padding adds nothing.
enum WhetRole {
  kWhetSource,
  kWhetWeights,
  kWhetBias,
  kWhetAddend,
  kWhetFill,
  kWhetResult,
  kWhetRoleCount
};

enum { kWhetBatchRank = 3, kWhetImageRank = 3 };

// Where an operand's elements are. Offsets and strides count elements.
struct WhetView {
  int64_t argument;  // Its position in WhetCall::arguments, or 0 if there is no such operand.
  int64_t offset;
  int64_t batch_strides[kWhetBatchRank];
  // Of a matrix. A convolution's weights are [columns, terms / groups, taps...], seen as a matrix
  // with a column for each output channel.
  int64_t row_stride;
  int64_t column_stride;
  // An image is [channels / block, positions..., block]: 1 is channels first, and all of them last.
  int64_t block;
};

// Tap t of output o reads position o * stride + t * dilation - before.
struct WhetWindow {
  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t before;
};

struct WhetOperation {
  int64_t backend;
  int64_t kind;
  // Sums of u8 times i8 in i32, and nothing more. Otherwise everything is f32.
  int64_t integers;
  // The weights are the same in every run and throughout the batch.
  int64_t constant_weights;
  int64_t keeps_nan;   // A max pool gives NaN if its window has one. Otherwise it passes over it.
  int64_t activation;  // Every one keeps NaN.
  double lowest;       // Of a clip.
  double highest;
  double scale;
  // The rest is done once for each position in the batch.
  int64_t batch[kWhetBatchRank];
  int64_t rows;
  int64_t columns;
  int64_t terms;
  int64_t groups;
  int64_t rank;  // Of an image, 2 or 3: the last so many windows count. 0 for a matrix.
  struct WhetWindow windows[kWhetImageRank];
  struct WhetView views[kWhetRoleCount];
};
