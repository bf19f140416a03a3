// Each pattern recognises whole workloads of some form, and says how a library computes them. It
// goes by strides and by which operands are constant, so names, the order of operands and of
// dimensions, and the layout of constants make no difference. The backend is left for the caller.
#pragma once

#include <optional>

#include "compiler/backends/library_call.h"

namespace whet::patterns {

// Of one to three dimensions, or a dense layer seen as one; with groups, strides, dilation and
// padding; on channels that are first, last or in blocks of 8 or 16. The weights must be constant.
// A bias, an addend and an activation may follow.
std::optional<LibraryCall> MatchConvolution(const Program& workload);
// The bare sums of u8 times constant i8, padded by a zero point.
std::optional<LibraryCall> MatchIntegerConvolution(const Program& workload);

// A product of matrices that have a stride of 1 along some side, perhaps in a batch, times a
// literal, plus a bias and an addend.
std::optional<LibraryCall> MatchGemm(const Program& workload);
// One with constant weights, no scale and contiguous rows, which an activation may follow.
std::optional<LibraryCall> MatchDense(const Program& workload);
std::optional<LibraryCall> MatchIntegerDense(const Program& workload);

std::optional<LibraryCall> MatchMaxPool(const Program& workload);
// The sum of a window, times a literal.
std::optional<LibraryCall> MatchAveragePool(const Program& workload);

// Along any one dimension.
std::optional<LibraryCall> MatchSoftmax(const Program& workload);
// An activation of a tensor that keeps its layout.
std::optional<LibraryCall> MatchActivation(const Program& workload);

}  // namespace whet::patterns
