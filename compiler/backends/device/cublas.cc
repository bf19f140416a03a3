// Products for cuBLASLt, which computes scale * A B + C, and may add a bias. Its activations are
// not used: its ReLU turns NaN into 0, and its GELU is the approximation by tanh.
#include <algorithm>

#include "compiler/backends/device/epilogue.h"
#include "compiler/backends/device/patterns.h"
#include "compiler/backends/patterns.h"
#include "compiler/ir/index_bounds.h"

namespace whet::device {
namespace {

// The library adds its bias along the side of the result that is contiguous.
bool TakesBias(const LibraryCall& call) {
  const WhetView& bias = call.operation.views[kWhetBias];
  const auto is_zero = [&](const int64_t& field) { return FieldOf(call, field) == 0; };
  return bias.argument == 0 ||
         (FieldOf(call, call.operation.views[kWhetResult].column_stride) == 1 &&
          is_zero(bias.offset) && std::ranges::all_of(bias.batch_strides, is_zero));
}

bool TakesAddend(const LibraryCall& call) {
  const WhetView& addend = call.operation.views[kWhetAddend];
  const WhetView& result = call.operation.views[kWhetResult];
  return addend.argument == 0 ||
         (FieldOf(call, addend.row_stride) == FieldOf(call, result.row_stride) &&
          FieldOf(call, addend.column_stride) == FieldOf(call, result.column_stride));
}

bool RunsForwards(const LibraryCall& call) {
  return std::ranges::all_of(call.operation.views, [&](const WhetView& view) {
    return std::ranges::all_of(view.batch_strides, [&](const int64_t& stride) {
      return ProveNonNegative(FieldOf(call, stride));
    });
  });
}

// With a stride, each row of an image would be a small product that reads all the weights again.
bool IsStridedConvolution(const Program& workload, const LibraryCall& call) {
  const std::optional<LibraryCall> convolution = patterns::MatchConvolution(workload);
  const auto skips = [](const WhetWindow& window) { return window.stride > 1; };
  return convolution && FieldOf(call, call.operation.batch[0]) != 1 &&
         std::ranges::any_of(convolution->operation.windows, skips);
}

std::optional<LibraryCall> MatchCublas(const Program& workload) {
  std::optional<LibraryCall> call = patterns::MatchGemm(workload);
  const bool suits = call && TakesBias(*call) && TakesAddend(*call) && RunsForwards(*call) &&
                     !IsStridedConvolution(workload, *call);
  return suits ? call : std::nullopt;
}

}  // namespace

std::optional<DeviceProgram> MatchProduct(const Program& workload) {
  if (std::optional<DeviceProgram> whole = CallAlone(MatchCublas(workload))) return whole;
  return ReductionAndEpilogue(workload, MatchCublas);
}

}  // namespace whet::device
