// Inputs and outputs that live as rows inside a wider tensor, so that concatenating copies nothing.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"

namespace whet {

// An argument with strided rows: its element at flat position i is at i / row * stride + i % row.
// `row` is the product of some last dimensions of its shape, and `stride` is no less. A kernel
// writes nothing between the rows, and reads nothing before the first or after the last.
struct RowStride {
  int64_t row = 0;
  int64_t stride = 0;
  friend auto operator<=>(const RowStride&, const RowStride&) = default;
};
// By the name of an input or output of the workload.
using RowStrides = std::map<std::string, RowStride>;

// By tensor name: the elements between neighbours along each axis.
using TensorStrides = std::map<std::string, Shape>;

// Fails if a row stride is not valid for its tensor, or names no input or output.
absl::StatusOr<TensorStrides> AxisStrides(const Program& workload, const RowStrides& row_strides);

// Flatten, for a tensor with gaps.
Index StridedOffset(std::span<const Index> indices, const Shape& shape, const Shape& strides);

}  // namespace whet
