// Convolutions, pools and softmax for cuDNN, which takes dense images and pads both ends alike.
//
// Its fused convolution is not used. Whether that keeps NaN may differ between GPUs and versions,
// so a trial on one says nothing of the one that a compiled model meets.
#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/backends/device/epilogue.h"
#include "compiler/backends/device/generated.h"
#include "compiler/backends/device/patterns.h"
#include "compiler/backends/patterns.h"
#include "compiler/ir/index_bounds.h"

namespace whet::device {
namespace {

// Whether the output is as long as the library makes it with `before` at both ends.
bool PadsEvenly(const LibraryCall& call) {
  return std::ranges::all_of(call.operation.windows, [&](const WhetWindow& window) {
    const Extent room =
        FieldOf(call, window.input) + 2 * window.before - (window.taps - 1) * window.dilation - 1;
    const Extent excess = FloorDiv(room, window.stride) + 1 - FieldOf(call, window.output);
    return window.before >= 0 && ProveNonNegative(excess) && ProveNonNegative(-excess);
  });
}

int64_t TapsOf(const WhetOperation& operation) {
  int64_t taps = 1;
  for (const WhetWindow& window : operation.windows) taps *= window.taps;
  return taps;
}

// From [columns, terms, taps...] to [columns, taps..., terms].
void PutTermsLast(LibraryCall& call) {
  WhetOperation& operation = call.operation;
  WhetView& view = operation.views[kWhetWeights];
  view.block = operation.terms / operation.groups;
  LibraryCall::Argument& weights = call.arguments[view.argument - 1];
  Stage& stage = weights.prepack->stages[0];
  const auto start_of = [](auto end, int64_t elements) {
    while (elements > 1) elements /= (--end)->extent().constant_term();
    return end;
  };
  const auto taps = start_of(stage.axes.end(), TapsOf(operation));
  std::rotate(start_of(taps, view.block), taps, stage.axes.end());
  weights.tensor.shape = stage.tensor.shape = ExtentsOf(stage.axes);
}

std::optional<LibraryCall> MatchCudnnConvolution(const Program& workload) {
  std::optional<LibraryCall> call = patterns::MatchConvolution(workload);
  if (!call) return std::nullopt;
  WhetOperation& operation = call->operation;
  const int64_t source_block = operation.views[kWhetSource].block;
  const int64_t result_block = operation.views[kWhetResult].block;
  const bool first = source_block == 1 && result_block == 1;
  const bool last =
      operation.rank == 2 && source_block == operation.terms && result_block == operation.columns;
  if ((!first && !last) || FieldOf(*call, operation.batch[1]) != 1 || !PadsEvenly(*call)) {
    return std::nullopt;
  }
  operation.views[kWhetWeights].block = 1;
  if (last) PutTermsLast(*call);
  return call;
}

bool SuitsCudnnPool(const std::optional<LibraryCall>& call) {
  const auto overlaps_input = [](const WhetWindow& window) { return window.before < window.taps; };
  return call && PadsEvenly(*call) && std::ranges::all_of(call->operation.windows, overlaps_input);
}

// The library starts from the lowest finite number, and so gives that for a window of -inf. It also
// gives NaN where the workload may pass over one. This computes such elements again. A lookup is
// what turns a value into a branch.
Stage RedoingDoubtful(const Stage& pool) {
  const Expr stored = Read(pool.tensor, {pool.axes.begin(), pool.axes.end()});
  const Expr lowest = Literal(Type::kF32, std::numeric_limits<float>::lowest());
  const Var sound("sound", 2);
  return {pool.tensor, pool.axes,
          Lookup(sound, Cast(Type::kI64, Binary(Op::kLt, lowest, stored)),
                 When({Index(sound) - 1}, stored, pool.body))};
}

}  // namespace

std::optional<DeviceProgram> MatchConvolution(const Program& workload) {
  return ReductionAndEpilogue(workload, MatchCudnnConvolution);
}

std::optional<DeviceProgram> MatchMaxPool(const Program& workload) {
  std::optional<LibraryCall> call = patterns::MatchMaxPool(workload);
  if (!SuitsCudnnPool(call)) return std::nullopt;
  return DeviceProgram{
      {DeviceProgram::Call{*std::move(call)}, PlainKernel(RedoingDoubtful(workload.stages[0]))}};
}

std::optional<DeviceProgram> MatchAveragePool(const Program& workload) {
  std::optional<LibraryCall> call = patterns::MatchAveragePool(workload);
  if (!SuitsCudnnPool(call)) return std::nullopt;
  const double share = 1 / static_cast<double>(TapsOf(call->operation));
  if (static_cast<float>(call->operation.scale) != static_cast<float>(share)) return std::nullopt;
  call->operation.scale = share;
  return CallAlone(std::move(call));
}

std::optional<DeviceProgram> MatchSoftmax(const Program& workload) {
  return CallAlone(patterns::MatchSoftmax(workload));
}

}  // namespace whet::device
