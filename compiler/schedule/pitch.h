// Inputs and outputs that live as rows inside a wider tensor, so that concatenating copies nothing.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"

namespace whet {

// An argument whose rows lie apart: its element at flat position i is at i / row * pitch + i % row.
// `row` is the product of some last dimensions of its shape, and `pitch` is no less. A kernel
// writes nothing between the rows, and reads nothing before the first or after the last.
struct Pitch {
  int64_t row = 0;
  int64_t pitch = 0;
  friend auto operator<=>(const Pitch&, const Pitch&) = default;
};
// By the name of an input or output of the workload.
using Pitches = std::map<std::string, Pitch>;

// By tensor name: the elements between neighbours along each axis.
using TensorStrides = std::map<std::string, Shape>;

// Fails if a pitch is not valid for its tensor, or names no input or output.
absl::StatusOr<TensorStrides> PitchedStrides(const Program& workload, const Pitches& pitches);

// Flatten, for a tensor with gaps.
Index StridedOffset(std::span<const Index> indices, const Shape& shape, const Shape& strides);

}  // namespace whet
