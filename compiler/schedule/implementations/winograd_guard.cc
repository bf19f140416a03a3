#include "compiler/schedule/implementations/winograd_guard.h"

#include <algorithm>
#include <limits>

namespace whet {
namespace {

// How many times the block's root mean square may exceed the mean of its weakest window. That ratio
// is already 2 to 4 for the sparse values that come out of a ReLU.
constexpr double kMostContrast = 24;
// Filters differ, so on flat data the signal is below the noise: by a factor of 4 with random
// weights, and of 10 to 50 with trained ones. Up to this factor is made up for. Beyond it, as when
// some filters ignore the channels that others use, fewer blocks pass, and in the end none.
constexpr double kMostSpread = 64;
// Some weight of a channel is always small by chance. One that is this many times smaller than its
// place suggests lowers the channel's signal, so an exact zero takes the channel out of it.
constexpr double kChanceSmallness = 4096;
// The noise is summed as |x| * (|x| * (sensitivity * kNoiseUnit)^2 + 1), so that no value is too
// small to count. The 1 outweighs the square for values under about 1e-13, whose blocks then fail.
constexpr double kNoiseUnit = 0x1p30;
// With these three, nothing overflows in the transforms or the products of a block that passes.
constexpr double kMostNoise = 0x1p63;
constexpr double kLeastSensitivity = 0x1p-64;
constexpr double kMostWeight = 0x1p50;
// Weights that are all multiples of one over this were made by hand, as for counting the pixels of
// a mask. Their plain sums are often exact, so no block passes.
constexpr double kRoundWeights = 256;
// Filters that lie side by side in the plain form's weights: one vector of the widest target.
constexpr int64_t kPlainWidth = 16;

constexpr int kNoise = 0;
constexpr int kSignal = 1;

Expr F32(double value) { return Literal(Type::kF32, value); }
Expr Infinite() { return F32(std::numeric_limits<double>::infinity()); }
Expr Magnitude(const Expr& value) { return Unary(Op::kAbs, value); }
Expr Square(const Expr& value) { return value * value; }
// Both give `b` for a NaN in `a`.
Expr AtMost(const Expr& a, const Expr& b) { return Binary(Op::kMin, b, a); }
Expr AtLeast(const Expr& a, const Expr& b) { return Binary(Op::kMax, b, a); }

// The reduction of term(i) over [0, extent).
Expr Over(Op op, const Extent& extent, const std::function<Expr(const Index&)>& term) {
  const Var var("k", extent);
  return Reduce(op, {var}, term(var));
}

std::vector<Index> After(const Index& first, std::vector<Index> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

class GuardMaker {
 public:
  GuardMaker(const Sliding& found, Rewritten& rewritten)
      : found_(found),
        rewritten_(rewritten),
        channels_(CountOf(found.channels)),
        taps_(CountOf(found.taps)) {}

  Guard Make(const std::string& first) {
    const Tensor sensitivity = AddSensitivity();
    const Stage pixels = Pixels(sensitivity);
    const Stage noise = Noise(pixels.tensor);
    const Stage signal = Signal(pixels.tensor, sensitivity);
    const Stage fails = Fails(noise.tensor, signal.tensor);
    const Stage& stage = found_.stage;
    const Var across = VectorFilter();
    const Expr plain = ReplaceNode(stage.body, found_.weight, AddPlainWeights(across));
    return {first,
            {pixels, noise, signal, fails},
            {stage.tensor, stage.axes, plain},
            static_cast<int>(std::ranges::find(stage.axes, across) - stage.axes.begin()),
            Read(fails.tensor, found_.BlockOfElement())};
  }

 private:
  std::string Name(const std::string& suffix) const {
    return UnusedName(rewritten_.program, found_.stage.tensor.name + suffix);
  }

  // A window's taps are split into two halves like the squares of a chessboard, and each half must
  // have enough signal. Otherwise one pixel could supply it all, and meet a weight that is small by
  // chance. This is 0 for the taps of `half`, and -1 for the others.
  Index InHalf(const Index& half, const Index& tap) const {
    Substitution at;
    SetJointIndex(found_.taps, tap, at);
    Index sum = half;
    for (const auto& [var, value] : at.vars) sum = sum + value;
    return -FloorMod(sum, 2);
  }

  // [kNoise or kSignal, channel] weighs the pixels, and [half, channels + tap] the windows. A
  // filter's weights count as shares of its total. A filter of zeros has shares that are NaN, which
  // kMinOf and kMaxOf pass over.
  Tensor AddSensitivity() {
    const Extent filters = CountOf(found_.filters);
    const Stage weights =
        MakeStage(Name("_taps"), {taps_, channels_, filters}, [&](const auto& at) {
          Substitution position;
          SetJointIndex(found_.taps, at[0], position);
          SetJointIndex(found_.channels, at[1], position);
          SetJointIndex(found_.filters, at[2], position);
          return Magnitude(Substitute(found_.weight, position));
        });
    const auto weight = [&](const Index& tap, const Index& channel, const Index& filter) {
      return Read(weights.tensor, {tap, channel, filter});
    };
    // By tap and filter: the weights, and then what they have beyond round numbers.
    const Stage sums = MakeStage(Name("_sums"), {2, taps_, filters}, [&](const auto& at) {
      return Over(Op::kSum, channels_, [&](const Index& channel) {
        const Expr value = weight(at[1], channel, at[2]);
        const Expr scaled = value * F32(kRoundWeights);
        return When({-at[0]}, value, scaled - Unary(Op::kFloor, scaled));
      });
    });
    const auto total = [&](int kind, const Index& filter) {
      return Over(Op::kSum, taps_,
                  [&](const Index& tap) { return Read(sums.tensor, {kind, tap, filter}); });
    };
    const Stage tap_shares = MakeStage(Name("_tap_shares"), {taps_}, [&](const auto& at) {
      const Expr least = Over(Op::kMinOf, filters, [&](const Index& filter) {
        return Read(sums.tensor, {0, at[0], filter}) / total(0, filter);
      });
      return AtMost(least, F32(1));
    });
    // By channel and filter: the share, and the same lowered for weights that are all but zero.
    const Stage shares = MakeStage(Name("_shares"), {2, channels_, filters}, [&](const auto& at) {
      const Expr sum =
          Over(Op::kSum, taps_, [&](const Index& tap) { return weight(tap, at[1], at[2]); });
      const Expr least = Over(Op::kMinOf, taps_, [&](const Index& tap) {
        return weight(tap, at[1], at[2]) / Read(tap_shares.tensor, {tap});
      });
      return When({kNoise - at[0]}, sum, AtMost(least * F32(kChanceSmallness), sum)) /
             total(0, at[2]);
    });
    const Stage bounds = MakeStage(Name("_bounds"), {2, channels_}, [&](const auto& at) {
      const auto share = [&](const Index& f) { return Read(shares.tensor, {at[0], at[1], f}); };
      return When({kNoise - at[0]},
                  AtLeast(Over(Op::kMaxOf, filters, share), F32(kLeastSensitivity)),
                  AtMost(Over(Op::kMinOf, filters, share), F32(1)));
    });
    // The factors of the sensitivity: for each half's taps, and then for the noise's channels.
    const Stage scales = MakeStage(Name("_scales"), {3}, [&](const auto& at) {
      const auto all = [&](int kind) {
        return Over(Op::kSum, filters, [&](const Index& filter) { return total(kind, filter); });
      };
      const Expr suits = Binary(Op::kAnd, Binary(Op::kLe, all(0), F32(kMostWeight)),
                                Binary(Op::kLt, F32(0), all(1)));
      return When({at[0] - 2}, Select(suits, F32(kNoiseUnit), Infinite()),
                  SignalScale(bounds.tensor, tap_shares.tensor, at[0]));
    });
    const Stage sensitivity = MakeStage(Name("_heed"), {2, channels_ + taps_}, [&](const auto& at) {
      const Index tap = at[1] - channels_;
      const Expr of_tap =
          When({InHalf(at[0], tap)}, Read(tap_shares.tensor, {tap}) * Read(scales.tensor, {at[0]}),
               F32(0));
      const Expr bound = Read(bounds.tensor, {at[0], at[1]});
      const Expr of_noise = Square(bound * Read(scales.tensor, {2}));
      return When({tap}, of_tap, When({kNoise - at[0]}, of_noise, bound));
    });
    return rewritten_.AddConstant(found_.weight->tensor,
                                  {weights, sums, tap_shares, shares, bounds, scales, sensitivity});
  }

  // Makes the signal of a half kMostContrast times the noise, on flat data.
  Expr SignalScale(const Tensor& bounds, const Tensor& tap_shares, const Index& half) const {
    const auto of_channels = [&](int kind) {
      return Over(Op::kSum, channels_, [&](const Index& c) { return Read(bounds, {kind, c}); });
    };
    const Expr of_taps = Over(Op::kSum, taps_, [&](const Index& tap) {
      return When({InHalf(half, tap)}, Read(tap_shares, {tap}), F32(0));
    });
    const Expr spread = of_channels(kNoise) / (of_channels(kSignal) * of_taps * F32(2));
    const Expr squares = Over(Op::kSum, channels_, [&](const Index& c) {
      return Square(Read(bounds, {kNoise, c}) * F32(kNoiseUnit));
    });
    double pixels = 1;
    for (const Slide& slide : found_.slides) {
      pixels *= static_cast<double>(slide.Reach(slide.outputs).constant_term());
    }
    const Expr flat_noise = Unary(Op::kSqrt, squares * F32(pixels));
    return AtMost(spread, F32(kMostSpread)) * F32(2 * kMostContrast) * flat_noise /
           of_channels(kNoise);
  }

  // The outputs of whole blocks, which may be more than the stage has.
  Shape Outputs() const {
    Shape shape = found_.Blocks();
    for (const Slide& slide : found_.slides) {
      shape[found_.PlaceOf(slide)] = shape[found_.PlaceOf(slide)] * slide.outputs;
    }
    return shape;
  }

  // [kNoise or kSignal, position in the padded image]
  Stage Pixels(const Tensor& sensitivity) const {
    Shape shape = Outputs();
    for (const Slide& slide : found_.slides) {
      shape[found_.PlaceOf(slide)] = slide.Reach(shape[found_.PlaceOf(slide)]);
    }
    return MakeStage(Name("_pixels"), After(2, shape), [&](const std::vector<Index>& at) {
      const Expr pixel = Magnitude(found_.Pixel({at.begin() + 1, at.end()}, {}));
      const Expr weight = Read(sensitivity, {at[0], JointIndex(found_.channels)});
      return Reduce(Op::kSum, found_.channels,
                    pixel * When({kNoise - at[0]}, pixel * weight + F32(1), weight));
    });
  }

  // The square of each block's noise.
  Stage Noise(const Tensor& pixels) const {
    return MakeStage(Name("_noise"), found_.Blocks(), [&](std::vector<Index> at) {
      std::vector<Var> offsets;
      for (const Slide& slide : found_.slides) {
        Index& along = at[found_.PlaceOf(slide)];
        along = along * (int64_t{slide.outputs} * slide.stride) +
                offsets.emplace_back("k", slide.Reach(slide.outputs));
      }
      return Reduce(Op::kSum, offsets, Read(pixels, After(kNoise, at)));
    });
  }

  // [half, output]. It is infinite for the outputs that only fill up a block.
  Stage Signal(const Tensor& pixels, const Tensor& sensitivity) const {
    return MakeStage(Name("_signal"), After(2, Outputs()), [&](const std::vector<Index>& at) {
      std::vector<Index> pixel(at.begin() + 1, at.end());
      Substitution output;
      for (size_t i = 0; i < pixel.size(); ++i) {
        output.vars[found_.stage.axes[found_.places[i]]] = pixel[i];
      }
      std::vector<Index> exists;
      for (const Index& condition : found_.needed) exists.push_back(Substitute(condition, output));
      for (const Slide& slide : found_.slides) {
        Index& along = pixel[found_.PlaceOf(slide)];
        exists.push_back(found_.stage.tensor.shape[slide.axis] - 1 - along);
        along = along * slide.stride + slide.tap;
      }
      const Expr of_tap = Read(sensitivity, {at[0], channels_ + JointIndex(found_.taps)});
      return Reduce(Op::kSum, found_.taps, Read(pixels, After(kSignal, pixel)) * of_tap) +
             When(exists, F32(0), Infinite());
    });
  }

  // An infinity or NaN in the block makes its noise one, and the block fails.
  Stage Fails(const Tensor& noise, const Tensor& signal) const {
    return MakeStage(Name("_fails"), found_.Blocks(), [&](const std::vector<Index>& block) {
      std::vector<Var> vars = {Var("half", 2)};
      std::vector<Index> output = block;
      for (const Slide& slide : found_.slides) {
        if (slide.outputs == 1) continue;
        Index& along = output[found_.PlaceOf(slide)];
        along = along * slide.outputs + vars.emplace_back("k", slide.outputs);
      }
      const Expr weakest = Reduce(Op::kMinOf, vars, Read(signal, After(vars[0], output)));
      const Expr root = Unary(Op::kSqrt, Read(noise, block));
      return Unary(Op::kNot, Binary(Op::kLe, root, AtMost(weakest, F32(kMostNoise))));
    });
  }

  // The last axis of the filters that fills a vector, or else the longest.
  Var VectorFilter() const {
    const auto length = [](const Var& var) {
      return std::min(var.extent().constant_term(), kPlainWidth / 2);
    };
    return *std::ranges::max_element(found_.filters.rbegin(), found_.filters.rend(), {}, length);
  }

  // Stores the weights in the order of the plain form's loops, and gives the read of them. Any
  // schedule of the workload can use this order, wherever its cache tiles start.
  Expr AddPlainWeights(const Var& across) {
    const int64_t count = across.extent().constant_term();
    const int64_t width = std::min(count, kPlainWidth);
    std::vector<Var> vars = found_.filters;
    std::erase(vars, across);
    std::ranges::copy(LoopOrder(found_.sum), std::back_inserter(vars));
    Shape shape = {CeilDiv(count, width)};
    std::vector<Index> indices = {FloorDiv(across, width)};
    for (const Var& var : vars) {
      shape.push_back(var.extent());
      indices.emplace_back(var);
    }
    shape.emplace_back(width);
    indices.push_back(FloorMod(across, width));
    const Stage weights = MakeStage(Name("_plain"), shape, [&](const std::vector<Index>& at) {
      const Index filter = at.front() * width + at.back();
      Substitution position{{{across, filter}}};
      for (size_t i = 0; i < vars.size(); ++i) position.vars[vars[i]] = at[i + 1];
      return When({count - 1 - filter}, Substitute(found_.weight, position), F32(0));
    });
    return Read(rewritten_.AddConstant(found_.weight->tensor, {weights}), indices);
  }

  const Sliding& found_;
  Rewritten& rewritten_;
  const Extent channels_;
  const Extent taps_;
};

}  // namespace

void AddWinogradGuard(const Sliding& found, const std::string& first, Rewritten& rewritten) {
  rewritten.guards.push_back(GuardMaker(found, rewritten).Make(first));
}

}  // namespace whet
