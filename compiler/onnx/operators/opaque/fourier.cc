// Fourier transforms, and the windows that go with them.
#include <numbers>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/constants.h"
#include "compiler/onnx/operators/opaque/parts.h"

namespace whet::importer {
namespace {

// With a matrix of up to this many elements, a product is faster than the routine's passes. That is
// half the spectrum of about 440 real samples.
constexpr int64_t kLargestFastMatrix = 3 << 16;
// The same for a product that prepack does, where memory is what counts.
constexpr int64_t kLargestPrepackedMatrix = 1 << 24;

// cos(2 pi steps / period) in f64.
Expr CosineOfFraction(const Expr& steps, const Extent& period) {
  const Expr angle = Cast(Type::kF64, steps) * Literal(Type::kF64, 2 * std::numbers::pi);
  return Unary(Op::kCos, angle / Number(Type::kF64, period));
}

// The factor of [position, channel] in the result's [2 * bin + part].
Tensor FourierMatrix(Node& node, const Tensor& signal, const Extent& bins, bool inverse) {
  const Shape terms = Part(signal.shape, Rank(signal) - 2);
  const Extent& length = terms[0];
  return node.Stage("matrix", signal.type, Join(terms, {2 * bins}), [&](const Indices& at) {
    const auto number = [](const Index& index) { return Number(Type::kI64, index); };
    // The angle counts in 4 * length steps, so that a sine is a cosine a whole number of them away.
    const Expr turned = number(at[0]) * number(FloorDiv(at[2], 2) * (inverse ? 4 : -4));
    const Expr shifted = turned + number((at[1] - FloorMod(at[2], 2)) * length);
    const Expr steps = Binary(Op::kRem, Unary(Op::kAbs, shifted), number(4 * length));
    // A right angle has a cosine of about 1e-16, not 0. Exporters write a phase as atan(im / re),
    // which would be NaN where a steady signal cancels in the last bin. This sign gives a negative
    // mean the phase pi rather than -pi, as atan2 does.
    const Expr cosine = CosineOfFraction(steps, 4 * length);
    const Expr right = Binary(Op::kEq, Binary(Op::kRem, steps, number(2 * length)), number(length));
    return Select(right, Unary(Op::kNeg, cosine), cosine) /
           Number(Type::kF64, inverse ? length : 1);
  });
}

// What FourierCall gives.
absl::StatusOr<Tensor> SpectrumOf(Node& node, const Tensor& signal, const Extent& bins,
                                  bool inverse) {
  const int outer = Rank(signal) - 2;
  const Shape rows = Part(signal.shape, 0, outer);
  const Shape terms = Part(signal.shape, outer);
  const int64_t factors = (ElementCount(terms) * bins * 2).AsConstant().value_or(Index::kLimit);
  const bool ahead = factors <= kLargestPrepackedMatrix &&
                     IsBetterDoneAhead(node.builder(), {signal}, ElementCount(rows) * factors);
  if (factors > kLargestFastMatrix && !ahead) {
    return CallRoutine(node, FourierCall(node.PartName("spectrum"), signal, bins, inverse));
  }
  const Tensor matrix = FourierMatrix(node, signal, bins, inverse);
  const Tensor product =
      node.Stage("product", signal.type, Join(rows, {2 * bins}), [&](const Indices& at) {
        return ReduceOver(Op::kSum, terms, [&](const Indices& k) {
          return Read(signal, Join(Part(at, 0, outer), k)) * Read(matrix, Join(k, {at[outer]}));
        });
      });
  return node.Stage("spectrum", signal.type, Join(rows, {bins, 2}), [&](const Indices& at) {
    return Read(product, Join(Part(at, 0, outer), {2 * at[outer] + at[outer + 1]}));
  });
}

// 1 if the signal is real. If only a run can tell, it is read as complex, with zeros for padding.
absl::StatusOr<Extent> SignalChannels(Node& node, const Extent& last) {
  WHET_RETURN_IF_ERROR(AtLeast(node, last, 1, "the last axis of the signal").status());
  WHET_RETURN_IF_ERROR(AtMost(node, last, 2, "the last axis of the signal").status());
  return last.is_constant() ? last : 2;
}

absl::StatusOr<int> TransformedAxis(Node& node) {
  const int rank = Rank(node.input(0));
  if (node.opset() >= 20) return node.has_input(2) ? AxisInput(node, 2, rank) : rank - 2;
  if (node.has_input(2)) return BadInput("the axis is an input only from opset 20");
  return node.Axis(rank, 1);
}

// The input with `axis` next to last, cut or padded to `length`. If it is `halved`, its second half
// is made from the conjugates of the first.
absl::StatusOr<Tensor> SignalToTransform(Node& node, int axis, const Extent& length, bool halved) {
  const Tensor& x = node.input(0);
  const int inner = Rank(x) - 2;
  WHET_ASSIGN_OR_RETURN(const Extent channels, SignalChannels(node, x.shape.back()));
  const Shape shape = Join(Part(MoveAxis(x.shape, axis, inner), 0, inner), {length, channels});
  const Type type = Computed(x.type);
  if (axis == inner && shape == x.shape && !halved) return CastTensor(node, x, type);
  return node.Stage("signal", type, shape, [&](const Indices& at) {
    const Index& position = at[inner];
    const Indices source = Replace(at, inner, halved ? Min(position, length - position) : position);
    Expr value = Cast(type, PaddedRead(x, MoveAxis(source, inner, axis), Literal(x.type, 0)));
    if (!halved) return value;
    return When({at.back() - 1, 2 * position - length - 1}, Unary(Op::kNeg, value), value);
  });
}

absl::Status ImportDft(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  WHET_ASSIGN_OR_RETURN(const int axis, TransformedAxis(node));
  const int inner = Rank(x) - 2;
  if (axis > inner) return BadInput("the last axis holds real and imaginary parts, and no signal");
  const bool inverse = node.Flag("inverse");
  const bool onesided = node.Flag("onesided");
  const bool real_result = inverse && onesided;
  const char* what = "the length of the transform";
  const Extent implied = real_result ? 2 * (x.shape[axis] - 1) : x.shape[axis];
  WHET_ASSIGN_OR_RETURN(const Extent length, node.has_input(1) ? SizeInput(node, 1, 1, what)
                                                               : AtLeast(node, implied, 1, what));
  WHET_ASSIGN_OR_RETURN(const Tensor signal, SignalToTransform(node, axis, length, real_result));
  const Extent bins = onesided && !inverse ? FloorDiv(length, 2) + 1 : length;
  WHET_ASSIGN_OR_RETURN(const Tensor spectrum, SpectrumOf(node, signal, bins, inverse));
  if (axis == inner && !real_result) return CastResult(node, spectrum, x.type);
  const Shape shape = Replace(Replace(x.shape, axis, bins), inner + 1, real_result ? 1 : 2);
  return node.Result(x.type, shape,
                     [&](const Indices& at) { return Read(spectrum, MoveAxis(at, axis, inner)); });
}

absl::StatusOr<Extent> FrameLength(Node& node) {
  const char* what = "the length of a frame";
  if (node.has_input(2)) WHET_RETURN_IF_ERROR(CheckRank(node.input(2), 1, 1));
  if (node.has_input(3) && !node.has_input(2)) return SizeInput(node, 3, 1, what);
  Extent length = node.has_input(2) ? node.input(2).shape[0] : node.input(0).shape[1];
  if (node.has_input(3)) {
    WHET_ASSIGN_OR_RETURN(const Extent given, SizeInput(node, 3, 1, what));
    WHET_ASSIGN_OR_RETURN(length, Agree(node, length, given, "the length of the window"));
  }
  return AtLeast(node, length, 1, what);
}

// PyTorch's exporter leaves out the last axis of a real signal.
absl::Status ImportStft(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2, 3));
  WHET_ASSIGN_OR_RETURN(const Extent channels, SignalChannels(node, Rank(x) == 3 ? x.shape[2] : 1));
  WHET_ASSIGN_OR_RETURN(const Extent step, SizeInput(node, 1, 1, "the step between frames"));
  WHET_ASSIGN_OR_RETURN(const Extent length, FrameLength(node));
  WHET_ASSIGN_OR_RETURN(const Extent samples,
                        AtLeast(node, x.shape[1], length, "the length of the signal"));
  std::optional<Tensor> window;
  if (node.has_input(2)) {
    WHET_ASSIGN_OR_RETURN(window, Conform(node, node.input(2), {length}));
  }
  const Extent count = Simplified(node, FloorDiv(samples - length, step) + 1);
  const Type type = Computed(x.type);
  const Shape shape = {x.shape[0], count, length, channels};
  const Tensor frames = node.Stage("frames", type, shape, [&](const Indices& at) {
    const Indices source = Part({at[0], at[1] * step + at[2], at[3]}, 0, Rank(x));
    const Expr sample = Cast(type, PaddedRead(x, source, Literal(x.type, 0)));
    return window ? sample * Load(*window, {at[2]}) : sample;
  });
  const Extent bins = node.Flag("onesided", true) ? FloorDiv(length, 2) + 1 : length;
  WHET_ASSIGN_OR_RETURN(const Tensor spectrum, SpectrumOf(node, frames, bins, /*inverse=*/false));
  return CastResult(node, spectrum, x.type);
}

// The sum of weights[k] * cos(2 pi k i / period).
absl::Status CosineWindowResult(Node& node, const std::vector<double>& weights) {
  WHET_ASSIGN_OR_RETURN(const Extent size, SizeInput(node, 0, 0, "the size of the window"));
  WHET_ASSIGN_OR_RETURN(const Type type, ElementType(node.Int("output_datatype", 1)));
  if (type == Type::kBool) return BadInput("a window cannot be of bool");
  const Extent period = node.Flag("periodic", true) ? size : size - 1;
  return node.Result(type, {size}, [&](const Indices& at) {
    Expr sum = Literal(Type::kF64, weights[0]);
    for (int k = 1; k < std::ssize(weights); ++k) {
      sum = sum + CosineOfFraction(Number(Type::kI64, k * at[0]), period) * Like(sum, weights[k]);
    }
    return sum;
  });
}

absl::Status ImportHammingWindow(Node& node) {
  if (node.opset() < 29) return CosineWindowResult(node, {25.0 / 46, -21.0 / 46});
  return CosineWindowResult(node, {node.Real("alpha", 0.54F), -node.Real("beta", 0.46F)});
}

}  // namespace

std::vector<Operator> FourierOperators() {
  return {
      {"BlackmanWindow", "i",
       [](Node& node) { return CosineWindowResult(node, {0.42, -0.5, 0.08}); }},
      {"DFT", "f|ii", ImportDft},
      {"HammingWindow", "i", ImportHammingWindow},
      {"HannWindow", "i", [](Node& node) { return CosineWindowResult(node, {0.5, -0.5}); }},
      {"STFT", "Fi|Fi", ImportStft},
  };
}

}  // namespace whet::importer
