#include "compiler/schedule/pitch.h"

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<Shape> StridesWithPitch(const Shape& shape, const Pitch& pitch) {
  if (pitch.row < 1) return BadInput("a row must have at least one element");
  if (pitch.pitch < pitch.row) {
    return BadInput("rows of ", pitch.row, " elements overlap at a pitch of ", pitch.pitch);
  }
  Shape strides(shape.size());
  Extent stride = 1;
  size_t axis = shape.size();
  for (; stride != pitch.row; stride = stride * shape[axis]) {
    if (axis == 0) return BadInput(pitch.row, " is no product of its last dimensions");
    strides[--axis] = stride;
  }
  for (stride = pitch.pitch; axis > 0; stride = stride * shape[axis]) strides[--axis] = stride;
  if (stride.overflowed() || stride.AsConstant().value_or(pitch.pitch) > kMaxTensorElements) {
    return BadInput("the rows span more than ", kMaxTensorElements, " elements");
  }
  return strides;
}

}  // namespace

absl::StatusOr<TensorStrides> PitchedStrides(const Program& workload, const Pitches& pitches) {
  TensorStrides strides;
  for (const auto& [name, pitch] : pitches) {
    const Operand* operand = workload.FindOperand(name);
    if (operand != nullptr ? operand->constant : !workload.IsOutput(name)) {
      return BadInput("'", name, "' has a pitch, but is no input or output of the workload");
    }
    const Tensor& tensor = operand != nullptr ? operand->tensor : workload.FindStage(name)->tensor;
    absl::StatusOr<Shape> own = StridesWithPitch(tensor.shape, pitch);
    if (!own.ok()) return Annotate(own.status(), Cat("the pitch of '", name, "'"));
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
