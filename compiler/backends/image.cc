#include "compiler/backends/image.h"

#include <algorithm>

namespace whet::patterns {
namespace {

std::optional<Window> WindowOf(const Index& index, const Extent& input, const Vars& outputs,
                               const Vars& taps) {
  const std::optional<Linear> linear = Linear::Of(index);
  if (!linear || !linear->offset.is_constant()) return std::nullopt;
  Window window{.input = input, .before = -linear->offset.constant_term()};
  for (const auto& [var, stride] : linear->strides) {
    const int64_t step = stride.AsConstant().value_or(0);
    if (step < 1) return std::nullopt;
    if (Contains(outputs, var) && !window.output) {
      window.output = var;
      window.stride = step;
    } else if (Contains(taps, var) && !window.tap && var.extent().AsConstant() > 0) {
      window.tap = var;
      window.dilation = step;
    } else {
      return std::nullopt;
    }
  }
  return window;
}

}  // namespace

std::optional<Image> Image::Of(const GuardedRead& source, size_t begin, size_t end,
                               const Vars& outputs, const Vars& taps) {
  if (begin >= end || end - begin > kWhetImageRank) return std::nullopt;
  Image image;
  std::vector<Index> unexplained = source.conditions;
  for (size_t d = begin; d < end; ++d) {
    const Index& index = source.read->indices[d];
    const Extent& input = source.read->tensor.shape[d];
    const std::optional<Window> window = WindowOf(index, input, outputs, taps);
    if (!window || (window->output && Contains(image.outputs, *window->output)) ||
        (window->tap && Contains(image.taps, *window->tap))) {
      return std::nullopt;
    }
    if (window->output) image.outputs.push_back(*window->output);
    if (window->tap) image.taps.push_back(*window->tap);
    image.windows.push_back(*window);
    std::erase(unexplained, index);
    std::erase(unexplained, input - 1 - index);
  }
  if (!unexplained.empty()) return std::nullopt;
  return image;
}

void Image::AddTo(LibraryCall& call) const {
  call.operation.rank = std::max<int64_t>(std::ssize(windows), 2);
  WhetWindow* written = std::end(call.operation.windows) - windows.size();
  // Libraries loop over a window's height and unroll its width, so a global one becomes a height.
  if (windows.size() == 1 && !windows[0].output) --written;
  for (const Window& window : windows) {
    *written = {.taps = window.tap ? window.tap->extent().constant_term() : 1,
                .stride = window.stride,
                .dilation = window.dilation,
                .before = window.before};
    call.Set(written->input, window.input);
    call.Set(written->output, window.output ? window.output->extent() : 1);
    ++written;
  }
}

bool IsWholeDimension(const Expr& read, size_t d, const Var& var) {
  return read->indices[d] == Index(var) && read->tensor.shape[d] == var.extent();
}

}  // namespace whet::patterns
