// Pools. The dimensions before and after the windows are all channels, whatever they stand for.
#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/backends/image.h"
#include "compiler/backends/patterns.h"
#include "compiler/ir/index_bounds.h"

namespace whet::patterns {
namespace {

// oneDNN has only reference code for dilation, and unrolls the last dimension of a window.
bool IsHopeless(const WhetOperation& operation) {
  constexpr int64_t kWidestWindow = 64;
  const auto is_dilated = [](const WhetWindow& window) { return window.dilation != 1; };
  return std::ranges::any_of(operation.windows, is_dilated) ||
         operation.windows[kWhetImageRank - 1].taps > kWidestWindow;
}

// Whether the first or the last output reads only padding. oneDNN's maximum of that is the lowest
// finite number, not an infinity.
bool MissesInput(const Window& window) {
  const Extent taps = window.tap ? window.tap->extent() : 1;
  const Extent outputs = window.output ? window.output->extent() : 1;
  return ProveNonNegative(window.before - taps) ||
         ProveNonNegative((outputs - 1) * window.stride - window.before - window.input);
}

// The library takes the mean, and any other scale multiplies that. But s / 41 * 41 is not always s.
bool RoundsAsWritten(const Layer& sum) {
  const auto terms = static_cast<uint64_t>(CountOf(sum.reduction->vars).AsConstant().value_or(0));
  if (terms == 0) return false;
  const auto share = static_cast<float>(1 / static_cast<double>(terms));
  return static_cast<float>(sum.call.operation.scale) == share ||
         (std::has_single_bit(terms) && !sum.divides);
}

// `op` is kSum, or kMaxOf for either kind of maximum.
std::optional<LibraryCall> MatchPool(const Program& workload, Op op, double padding) {
  const std::optional<Layer> layer = LayerOf(workload);
  if (!layer ||
      (layer->reduction->op != op && layer->reduction->op != KeepingNan(op, Type::kF32)) ||
      (op == Op::kSum && !RoundsAsWritten(*layer)) || layer->reduction->type != Type::kF32 ||
      !layer->terms.empty() || layer->call.operation.activation != kWhetIdentity ||
      (op == Op::kMaxOf && layer->call.operation.scale != 1)) {
    return std::nullopt;
  }
  const std::optional<GuardedRead> source = AsGuardedRead(layer->reduction->operands[0]);
  if (!source || (source->fill && !IsLiteral(*source->fill, padding))) return std::nullopt;

  const Expr& read = source->read;
  size_t begin = 0;
  size_t end = read->indices.size();
  Vars positions = layer->stage.axes;
  Extent outer = 1;
  Extent block = 1;
  for (; begin < end && !positions.empty() && IsWholeDimension(read, begin, positions.front());
       ++begin) {
    outer = outer * positions.front().extent();
    positions.erase(positions.begin());
  }
  for (; begin < end && !positions.empty() && IsWholeDimension(read, end - 1, positions.back());
       --end) {
    block = block * positions.back().extent();
    positions.pop_back();
  }
  // The bare sums of rows, as in a softmax, are no pool. oneDNN would transpose them first.
  if (positions.empty() && block == 1 && op == Op::kSum && layer->call.operation.scale == 1) {
    return std::nullopt;
  }
  const Vars& taps = layer->reduction->vars;
  const std::optional<Image> image = Image::Of(*source, begin, end, positions, taps);
  if (!image || image->outputs != positions || image->taps.size() != taps.size() ||
      (op == Op::kMaxOf && std::ranges::any_of(image->windows, MissesInput))) {
    return std::nullopt;
  }

  LibraryCall call = layer->call;
  WhetOperation& operation = call.operation;
  operation.kind = op == Op::kMaxOf ? kWhetMaxPool : kWhetSumPool;
  operation.keeps_nan = layer->reduction->op == Op::kMaximumOf ? 1 : 0;
  for (int64_t* channels : {&operation.columns, &operation.terms, &operation.groups}) {
    call.Set(*channels, outer * block);
  }
  image->AddTo(call);
  if (IsHopeless(operation)) return std::nullopt;
  call.Set(SetView(call, kWhetSource, {{read->tensor}}, {}).block, block);
  call.Set(SetView(call, kWhetResult, {{layer->stage.tensor}}, {}).block, block);
  return call;
}

}  // namespace

std::optional<LibraryCall> MatchMaxPool(const Program& workload) {
  return MatchPool(workload, Op::kMaxOf, -std::numeric_limits<double>::infinity());
}

std::optional<LibraryCall> MatchAveragePool(const Program& workload) {
  return MatchPool(workload, Op::kSum, 0);
}

}  // namespace whet::patterns
