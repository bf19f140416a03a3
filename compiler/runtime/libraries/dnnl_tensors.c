#include "compiler/runtime/libraries/dnnl_tensors.h"

// An image with a single block of channels has two names for its layout. It takes the one that the
// other image has, since the library's fast code wants both alike.
static const char* ImageLayout(int rank, int64_t block, int64_t channels, int64_t other_block,
                               int64_t other_channels) {
  const bool as_other = block == other_block && other_block < other_channels;
  if (block == channels && !as_other) return rank == 2 ? "acdb" : "acdeb";
  if (block == 1) return rank == 2 ? "abcd" : "abcde";
  if (block == 8) return rank == 2 ? "aBcd8b" : "aBcde8b";
  return rank == 2 ? "aBcd16b" : "aBcde16b";
}

static void* DescribeImage(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                           bool is_source, int type, bool any_layout) {
  const int rank = (int)operation->rank;
  const int64_t blocks[] = {operation->views[kWhetResult].block,
                            operation->views[kWhetSource].block};
  const int64_t channels[] = {operation->columns, operation->terms};
  const int64_t block = blocks[is_source];
  int64_t dimensions[kDnnlMostDimensions] = {1, channels[is_source]};
  for (int d = 0; d < rank; ++d) {
    const struct WhetWindow* window = &operation->windows[kWhetImageRank - rank + d];
    dimensions[2 + d] = is_source ? window->input : window->output;
  }
  const char* layout =
      ImageLayout(rank, block, dimensions[1], blocks[!is_source], channels[!is_source]);
  // To a pool, blocks of any size are so many images with their channels last.
  if (operation->kind != kWhetConvolution && block > 1) {
    dimensions[0] = dimensions[1] / block;
    dimensions[1] = block;
    layout = ImageLayout(rank, block, block, 0, 0);
  }
  return WhetDnnlTensor(dnnl, type, rank + 2, dimensions, NULL, any_layout ? "any" : layout);
}

static void* DescribeMatrix(const struct WhetDnnl* dnnl, int type, int64_t rows, int64_t columns,
                            int64_t row_stride) {
  const int64_t dimensions[kDnnlMostDimensions] = {rows, columns};
  const int64_t strides[kDnnlMostDimensions] = {rows == 1 ? columns : row_stride, 1};
  return WhetDnnlTensor(dnnl, type, 2, dimensions, row_stride ? strides : NULL, "any");
}

static void* DescribeFilters(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                             int type, bool any_layout) {
  static const char* const kPlain[] = {[4] = "abcd", [5] = "abcde", [6] = "abcdef"};
  int64_t dimensions[kDnnlMostDimensions] = {operation->groups};
  int rank = operation->groups > 1;
  dimensions[rank++] = operation->columns / operation->groups;
  dimensions[rank++] = operation->terms / operation->groups;
  for (int64_t d = kWhetImageRank - operation->rank; d < kWhetImageRank; ++d) {
    dimensions[rank++] = operation->windows[d].taps;
  }
  return WhetDnnlTensor(dnnl, type, rank, dimensions, NULL, any_layout ? "any" : kPlain[rank]);
}

// For a softmax along another dimension than the last.
static void* DescribeInterleaved(const struct WhetDnnl* dnnl,
                                 const struct WhetOperation* operation) {
  const int64_t dimensions[kDnnlMostDimensions] = {operation->rows, operation->columns,
                                                   operation->views[kWhetSource].column_stride};
  return WhetDnnlTensor(dnnl, kDnnlF32, 3, dimensions, NULL, "abc");
}

void WhetDnnlDescribe(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                      void** tensors) {
  const struct WhetView* views = operation->views;
  const int source = operation->integers ? kDnnlU8 : kDnnlF32;
  const int weights = operation->integers ? kDnnlI8 : kDnnlF32;
  const int result = operation->integers ? kDnnlI32 : kDnnlF32;
  const int64_t rows = operation->rows;
  const int64_t columns = operation->columns;
  const int64_t terms = operation->kind == kWhetDense ? operation->terms : columns;
  if (operation->rank) {
    tensors[kOurSource] = DescribeImage(dnnl, operation, true, source, false);
    tensors[kOurResult] = DescribeImage(dnnl, operation, false, result, false);
  } else if (operation->kind == kWhetSoftmax && views[kWhetSource].column_stride != 1) {
    tensors[kOurSource] = DescribeInterleaved(dnnl, operation);
    tensors[kOurResult] = DescribeInterleaved(dnnl, operation);
  } else {
    tensors[kOurSource] = DescribeMatrix(dnnl, source, rows, terms, views[kWhetSource].row_stride);
    tensors[kOurResult] =
        DescribeMatrix(dnnl, result, rows, columns, views[kWhetResult].row_stride);
  }
  const bool biased = views[kWhetBias].argument;
  if (operation->kind == kWhetDense) {
    const int64_t row_stride = views[kWhetWeights].row_stride;
    tensors[kOurWeights] = DescribeMatrix(dnnl, weights, terms, columns, row_stride);
    tensors[kFreeWeights] = DescribeMatrix(dnnl, weights, terms, columns, 0);
    tensors[kFreeSource] = DescribeMatrix(dnnl, source, rows, terms, 0);
    tensors[kFreeResult] = DescribeMatrix(dnnl, result, rows, columns, 0);
    if (biased) tensors[kOurBias] = DescribeMatrix(dnnl, kDnnlF32, 1, columns, columns);
  } else if (operation->kind == kWhetConvolution) {
    const int64_t channels[kDnnlMostDimensions] = {columns};
    tensors[kOurWeights] = DescribeFilters(dnnl, operation, weights, false);
    tensors[kFreeWeights] = DescribeFilters(dnnl, operation, weights, true);
    tensors[kFreeSource] = DescribeImage(dnnl, operation, true, source, true);
    tensors[kFreeResult] = DescribeImage(dnnl, operation, false, result, true);
    if (biased) tensors[kOurBias] = WhetDnnlTensor(dnnl, kDnnlF32, 1, channels, NULL, "a");
  }
}
