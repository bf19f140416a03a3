// Convolutions of any rank, grouping and element type.
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/contraction.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/phases.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/window.h"
#include "compiler/onnx/sizes/fit_input.h"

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

// The extents of the kernel in weights of `shape`, which kernel_shape may say more of.
absl::StatusOr<Shape> KernelOf(Node& node, const Shape& shape) {
  Shape kernel = Part(shape, 2);
  const auto stated =
      node.Find<std::vector<int64_t>>("kernel_shape").value_or(std::vector<int64_t>());
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (kernel[i].is_constant()) continue;
    if (stated.size() == kernel.size() && stated[i] > 0) kernel[i] = stated[i];
    WHET_ASSIGN_OR_RETURN(kernel[i], AtLeast(node, kernel[i], 1, "the length of the kernel"));
  }
  return kernel;
}

// Makes input 0 and the weights at `position` fit each other, and returns the number of groups.
absl::StatusOr<Extent> FitChannels(Node& node, int position, bool transposed) {
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(position);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  WHET_RETURN_IF_ERROR(CheckRank(w, Rank(x), Rank(x)));
  const int64_t groups = node.Int("group", 1);
  if (groups < 1 || w.shape[0].AsConstant().value_or(0) % groups != 0) {
    return BadInput("weights of shape ", Bracketed(w.shape), " do not form ", groups, " groups");
  }
  WHET_ASSIGN_OR_RETURN(const Extent group,
                        Quotient(node, w.shape[0], groups, "the first axis of the weights"));
  WHET_ASSIGN_OR_RETURN(const Shape kernel, KernelOf(node, w.shape));
  const Extent channels = groups * (transposed ? group : w.shape[1]);
  WHET_RETURN_IF_ERROR(
      Agree(node, x.shape[1], channels, "the channels of the input and the weights").status());
  WHET_RETURN_IF_ERROR(ConformInput(node, 0, Replace(x.shape, 1, channels)));
  WHET_RETURN_IF_ERROR(ConformInput(node, position, Join({groups * group, w.shape[1]}, kernel)));
  return Extent(groups);
}

// The weights are the input at `position`.
absl::StatusOr<Contraction> ReadConvolution(Node& node, int position) {
  WHET_ASSIGN_OR_RETURN(const Extent groups, FitChannels(node, position, /*transposed=*/false));
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(position);
  WHET_ASSIGN_OR_RETURN(const Window window,
                        ReadWindow(node, Part(x.shape, 2), Part(w.shape, 2), /*ceil_mode=*/false));
  return Convolution(x.shape[0], w.shape, FloorDiv(w.shape[0], groups), window);
}

absl::Status BiasedResult(Node& node, const Shape& shape, const Body& sum) {
  if (node.has_input(2)) WHET_RETURN_IF_ERROR(ConformInput(node, 2, {shape[1]}));
  return node.Result(node.input(0).type, shape, [&](const Indices& at) {
    return node.has_input(2) ? sum(at) + Load(node.input(2), {at[1]}) : sum(at);
  });
}

absl::Status ImportConv(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction convolution, ReadConvolution(node, 1));
  return BiasedResult(node, convolution.shape,
                      Contract(node, convolution, node.input(0), node.input(1)));
}

absl::Status ImportConvInteger(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction convolution, ReadConvolution(node, 1));
  return ImportIntegerContraction(node, convolution);
}

absl::Status ImportQLinearConv(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction convolution, ReadConvolution(node, 3));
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
      WHET_ASSIGN_OR_RETURN(window.output.emplace_back(),
                            OutputLength(node, full - window.before[i] - window.after[i]));
      continue;
    }
    window.output.push_back(wanted.empty() ? input[i] * window.strides[i] : wanted[i]);
    // If the result is too short, SAME pads both of its ends. Other modes pad only the far end.
    Extent cut = full - window.output[i];
    if (!auto_pad.starts_with("SAME")) cut = Greatest(cut, 0, node.ranges());
    window.before[i] = auto_pad == "SAME_UPPER" ? FloorDiv(cut, 2) : CeilDiv(cut, 2);
  }
  return window;
}

// The result has each output channel with all of `phases`.
Tensor ConvolvePhases(Node& node, const Extent& groups, const Phases& phases) {
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(1);
  const Shape& kernel = phases.window.kernel;
  const Extent group_inputs = FloorDiv(w.shape[0], groups);
  const Shape channels = Join({groups, w.shape[1]}, phases.count);
  const Shape shape = Join({ElementCount(channels), group_inputs}, kernel);
  const auto by_phase = [&](const Tensor& from, const Indices& at, const Expr& /*zero*/) {
    const Indices channel = Unflatten(at[0], channels);
    Indices source = {channel[0] * group_inputs + at[1], channel[1]};
    for (size_t i = 0; i < kernel.size(); ++i) {
      source.push_back(phases.first_tap[i] + channel[2 + i] +
                       (kernel[i] - 1 - at[2 + i]) * phases.tap_step[i]);
    }
    return Read(from, source);
  };
  const Tensor weights = RearrangedStage(node, "weights", w, shape, by_phase);
  const Contraction convolution =
      Convolution(x.shape[0], shape, ElementCount(Part(channels, 1)), phases.window);
  return node.Stage("phases", Computed(x.type), convolution.shape,
                    Contract(node, convolution, x, weights));
}

absl::Status ImportConvTranspose(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Extent groups, FitChannels(node, 1, /*transposed=*/true));
  const Tensor& x = node.input(0);
  const Tensor& w = node.input(1);
  WHET_ASSIGN_OR_RETURN(const Window window,
                        ReadTransposedWindow(node, Part(x.shape, 2), Part(w.shape, 2)));
  WHET_ASSIGN_OR_RETURN(const std::vector<Phases> all, GroupPhases(window));
  std::vector<Tensor> parts;
  parts.reserve(all.size());
  for (const Phases& phases : all) parts.push_back(ConvolvePhases(node, groups, phases));

  const Shape result = Join({x.shape[0], groups * w.shape[1]}, window.output);
  return BiasedResult(node, result, [&](const Indices& at) {
    Expr value = Literal(Computed(x.type), 0);
    for (size_t part = 0; part < parts.size(); ++part) {
      Indices source = Part(at, 0, 2);
      Indices among;
      for (size_t i = 0; i < window.strides.size(); ++i) {
        const Extent& stride = window.strides[i];
        const Extent& count = all[part].count[i];
        const Index position = at[2 + i] + window.before[i];
        const Index phase = FloorMod(position, stride) - all[part].first[i];
        among.insert(among.end(), {phase, count - 1 - phase});
        source[1] = source[1] * count + FloorMod(phase, count);
        source.push_back(FloorDiv(position, stride) - FloorDiv(window.before[i], stride));
      }
      value = When(among, Read(parts[part], source), value);
    }
    return value;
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
