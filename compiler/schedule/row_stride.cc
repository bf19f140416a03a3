#include "compiler/schedule/row_stride.h"

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<Shape> AxisStridesOf(const Shape& shape, const RowStride& rows) {
  if (rows.row < 1) return BadInput("a row must have at least one element");
  if (rows.stride < rows.row) {
    return BadInput("rows of ", rows.row, " elements overlap at a stride of ", rows.stride);
  }
  Shape strides(shape.size());
  Extent stride = 1;
  size_t axis = shape.size();
  for (; stride != rows.row; stride = stride * shape[axis]) {
    if (axis == 0) return BadInput(rows.row, " is no product of its last dimensions");
    strides[--axis] = stride;
  }
  for (stride = rows.stride; axis > 0; stride = stride * shape[axis]) strides[--axis] = stride;
  if (stride.overflowed() || stride.AsConstant().value_or(rows.stride) > kMaxTensorElements) {
    return BadInput("the rows span more than ", kMaxTensorElements, " elements");
  }
  return strides;
}

}  // namespace

absl::StatusOr<TensorStrides> AxisStrides(const Program& workload, const RowStrides& row_strides) {
  TensorStrides strides;
  for (const auto& [name, rows] : row_strides) {
    const Operand* operand = workload.FindOperand(name);
    if (operand != nullptr ? operand->constant : !workload.IsOutput(name)) {
      return BadInput("'", name, "' has a row stride, but is no input or output of the workload");
    }
    const Tensor& tensor = operand != nullptr ? operand->tensor : workload.FindStage(name)->tensor;
    absl::StatusOr<Shape> own = AxisStridesOf(tensor.shape, rows);
    if (!own.ok()) return Annotate(own.status(), Cat("the row stride of '", name, "'"));
    strides[name] = *std::move(own);
  }
  return strides;
}

Index StridedOffset(std::span<const Index> indices, const Shape& shape, const Shape& strides) {
  Index offset;
  // Axes with no gap between them are flattened together, which undoes a reshape's divisions.
  for (size_t first = 0, end = 1; end <= shape.size(); ++end) {
    if (end < shape.size() && strides[end - 1] == strides[end] * shape[end]) continue;
    const Shape run(shape.begin() + first, shape.begin() + end);
    offset = offset + Flatten(indices.subspan(first, end - first), run) * strides[end - 1];
    first = end;
  }
  return offset;
}

}  // namespace whet
