// Convolutions of any rank, grouping and element type.
#include "compiler/onnx/contraction.h"
#include "compiler/onnx/operators.h"
#include "compiler/onnx/rearrange.h"
#include "compiler/onnx/window.h"

namespace whet::importer {
namespace {

// Weights are [outputs, inputs / groups, kernel...]. The terms run over the kernel, then channels.
Contraction Convolution(const Extent& batch, const Shape& weights, const Extent& group_outputs,
                        const Window& window) {
  const auto axes = static_cast<int>(window.kernel.size());
  const Extent& group_inputs = weights[1];
  const auto input = [=](const Indices& at, const Indices& k) {
    const Index channel = FloorDiv(at[1], group_outputs) * group_inputs + k.back();
    return Join({at[0], channel}, window.Source(Part(at, 2), Part(k, 0, axes)));
  };
  const auto weight = [=](const Indices& at, const Indices& k) {
    return Join({at[1], k.back()}, Part(k, 0, axes));
  };
  return {.shape = Join({batch, weights[0]}, window.output),
          .terms = Join(window.kernel, {group_inputs}),
          .left = {.element = input, .padded = true},
          .right = {.element = weight, .free_axis = 0, .result_axis = 1}};
}

// The number of groups, which must divide the first axis of the weights.
absl::StatusOr<Extent> ReadGroups(Node& node, const Tensor& x, const Tensor& w) {
  WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  WHET_RETURN_IF_ERROR(CheckRank(w, Rank(x), Rank(x)));
  const int64_t groups = node.Int("group", 1);
  if (groups < 1 || !DivideExactly(w.shape[0], groups)) {
    return BadInput("weights of shape ", Describe(w.shape), " do not form ", groups, " groups");
  }
  return Extent(groups);
}

absl::StatusOr<Contraction> ReadConvolution(Node& node, const Tensor& x, const Tensor& w) {
  WHET_ASSIGN_OR_RETURN(const Extent groups, ReadGroups(node, x, w));
  if (w.shape[1] * groups != x.shape[1]) {
    return Mismatch("the channels of the input and the weights", x.shape, w.shape);
  }
  WHET_ASSIGN_OR_RETURN(const Window window,
                        ReadWindow(node, Part(x.shape, 2), Part(w.shape, 2), /*ceil_mode=*/false));
  return Convolution(x.shape[0], w.shape, FloorDiv(w.shape[0], groups), window);
}

absl::Status BiasedResult(Node& node, const Shape& shape, const Body& sum) {
  if (node.has_input(2)) WHET_RETURN_IF_ERROR(CheckShape(node.input(2), {shape[1]}));
  return node.Result(node.input(0).type, shape, [&](const Indices& at) {
    return node.has_input(2) ? sum(at) + Load(node.input(2), {at[1]}) : sum(at);
  });
}

absl::Status ImportConv(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(1);
  WHET_ASSIGN_OR_RETURN(const Contraction convolution, ReadConvolution(node, x, w));
  return BiasedResult(node, convolution.shape, Contract(node, convolution, x, w));
}

absl::Status ImportConvInteger(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction convolution,
                        ReadConvolution(node, node.input(0), node.input(1)));
  return ImportIntegerContraction(node, convolution);
}

absl::Status ImportQLinearConv(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction convolution,
                        ReadConvolution(node, node.input(0), node.input(3)));
  return ImportQLinearContraction(node, convolution);
}

// Here `before` is what is cut from the start of the full result. It is negative where zeros are
// added instead.
absl::StatusOr<Window> ReadTransposedWindow(Node& node, const Shape& input, const Shape& kernel) {
  const size_t axes = input.size();
  WHET_ASSIGN_OR_RETURN(Window window, ReadWindowAttributes(node, axes, kernel));
  WHET_ASSIGN_OR_RETURN(const Shape extra, ReadPerAxis(node, "output_padding", axes, 0));
  const std::string_view auto_pad = ReadAutoPad(node);
  auto wanted = node.Find<std::vector<int64_t>>("output_shape").value_or(std::vector<int64_t>());
  if (wanted.size() == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != axes) return BadInput("output_shape has the wrong rank");
  for (int i = 0; i < std::ssize(input); ++i) {
    const Extent full = (input[i] - 1) * window.strides[i] + window.Span(i) + extra[i];
    if (wanted.empty() && !auto_pad.starts_with("SAME")) {
      window.output.push_back(full - window.before[i] - window.after[i]);
      continue;
    }
    window.output.push_back(wanted.empty() ? input[i] * window.strides[i] : wanted[i]);
    // SAME shares what the result lacks between its ends. Otherwise that all comes at the end.
    Extent cut = full - window.output[i];
    if (!auto_pad.starts_with("SAME")) cut = Greatest(cut, 0, node.ranges());
    window.before[i] = auto_pad == "SAME_UPPER" ? FloorDiv(cut, 2) : CeilDiv(cut, 2);
  }
  return window;
}

// Outputs whose positions are equal modulo the strides meet the same taps of the kernel. So each
// such phase is an ordinary convolution with a smaller kernel, and none multiplies by the zeros
// between the inputs. Returns the window of those convolutions.
Window PhaseWindow(const Window& transposed) {
  Window window;
  for (int i = 0; i < std::ssize(transposed.kernel); ++i) {
    const Extent& stride = transposed.strides[i];
    const Index first = FloorDiv(transposed.before[i], stride);
    const Index last = FloorDiv(transposed.before[i] + transposed.output[i] - 1, stride);
    window.kernel.push_back(stride == 1 ? transposed.kernel[i]
                                        : CeilDiv(transposed.Span(i), stride));
    window.strides.emplace_back(1);
    window.dilations.push_back(stride == 1 ? transposed.dilations[i] : 1);
    window.before.push_back(window.Span(i) - 1 - first);
    window.output.push_back(last - first + 1);
  }
  return window;
}

absl::Status ImportConvTranspose(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(1);
  WHET_ASSIGN_OR_RETURN(const Extent groups, ReadGroups(node, x, w));
  if (w.shape[0] != x.shape[1]) {
    return Mismatch("the channels of the input and the weights", x.shape, w.shape);
  }
  WHET_ASSIGN_OR_RETURN(const Window window,
                        ReadTransposedWindow(node, Part(x.shape, 2), Part(w.shape, 2)));
  const Window phased = PhaseWindow(window);
  const Extent group_inputs = FloorDiv(w.shape[0], groups);
  const Shape channels = Join({groups, w.shape[1]}, window.strides);  // Each with all its phases.

  const Shape shape = Join({ElementCount(channels), group_inputs}, phased.kernel);
  const auto by_phase = [&](const Tensor& from, const Indices& at, const Expr& zero) {
    const Indices channel = Unflatten(at[0], channels);
    Indices source = {channel[0] * group_inputs + at[1], channel[1]};
    Indices on_taps;
    for (size_t i = 0; i < phased.kernel.size(); ++i) {
      const Index back = (phased.kernel[i] - 1 - at[2 + i]) * phased.dilations[i];
      const Index offset = channel[2 + i] + back * window.strides[i];
      on_taps.push_back(-FloorMod(offset, window.dilations[i]));
      source.push_back(FloorDiv(offset, window.dilations[i]));
    }
    return When(on_taps, PaddedRead(from, source, zero), zero);
  };
  const Tensor weights = RearrangedStage(node, "weights", w, shape, by_phase);
  const Contraction convolution =
      Convolution(x.shape[0], shape, ElementCount(Part(channels, 1)), phased);
  const Tensor phases = node.Stage("phases", Computed(x.type), convolution.shape,
                                   Contract(node, convolution, x, weights));

  const Shape result = Join({x.shape[0], groups * w.shape[1]}, window.output);
  return BiasedResult(node, result, [&](const Indices& at) {
    Indices source = Part(at, 0, 2);
    for (size_t i = 0; i < window.strides.size(); ++i) {
      const Extent& stride = window.strides[i];
      const Index position = at[2 + i] + window.before[i];
      source[1] = source[1] * stride + FloorMod(position, stride);
      source.push_back(FloorDiv(position, stride) - FloorDiv(window.before[i], stride));
    }
    return Read(phases, source);
  });
}

}  // namespace

std::vector<Operator> ConvolutionOperators() {
  return {
      {"Conv", "FF|F", ImportConv},
      {"ConvInteger", "qq|qq", ImportConvInteger},
      {"ConvTranspose", "FF|F", ImportConvTranspose},
      {"QLinearConv", "qfqqfqfq|i", ImportQLinearConv},
  };
}

}  // namespace whet::importer
