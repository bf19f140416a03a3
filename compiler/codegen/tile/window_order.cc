#include "compiler/codegen/tile/window_order.h"

#include <map>
#include <optional>
#include <utility>

namespace whet {
namespace {

// An index of the image that is stride * axis + dilation * tap, and so on.
struct SlidingIndex {
  int axis;
  int64_t stride;
  int64_t dilation;
};

std::optional<SlidingIndex> FindSlidingIndex(const Nest& nest) {
  const std::vector<Var>& axes = nest.stage.axes;
  const int across = nest.schedule.vector_axis;
  if (across < 0 || nest.vector_steps || nest.dot) return std::nullopt;
  for (const Expr& read : Reads(*nest.reduction)) {
    if (!FreeVars(read).contains(axes[across])) continue;
    for (const Index& index : read->indices) {
      const auto slope = [&](const Var& var) {
        return index.StrideOf(var).value_or(0).AsConstant().value_or(0);
      };
      const int64_t dilation = slope(nest.steps.back().var);
      for (int axis = 0; axis < std::ssize(axes) && dilation > 0; ++axis) {
        if (axis == across || slope(axes[axis]) <= 0) continue;
        return SlidingIndex{axis, slope(axes[axis]), dilation};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<WindowTerm> SlidingOrder(const Nest& nest,
                                     const std::vector<std::vector<int64_t>>& offsets) {
  const std::optional<SlidingIndex> slide = FindSlidingIndex(nest);
  if (!slide) return {};
  // By the vector of channels, which has taps of its own, then by row, then by pixel.
  std::map<std::vector<int64_t>, std::vector<WindowTerm>> readers;
  const int64_t taps = nest.steps.back().count.constant_term();
  for (int64_t tap = taps - 1; tap >= 0; --tap) {
    for (size_t element = 0; element < offsets.size(); ++element) {
      std::vector<int64_t> pixel = offsets[element];
      pixel.push_back(std::exchange(pixel[slide->axis], 0) * slide->stride + tap * slide->dilation);
      pixel.insert(pixel.begin(), offsets[element][nest.schedule.vector_axis]);
      std::vector<WindowTerm>& terms = readers[pixel];
      terms.push_back({element, tap, terms.empty()});
    }
  }
  std::vector<WindowTerm> order;
  for (const auto& [pixel, terms] : readers) order.insert(order.end(), terms.begin(), terms.end());
  if (order.size() == readers.size()) order.clear();
  return order;
}

}  // namespace whet
