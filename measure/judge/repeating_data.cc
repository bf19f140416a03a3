#include "measure/judge/repeating_data.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "compiler/ir/reference/positions.h"

namespace whet {
namespace {

constexpr auto kPeriods = std::to_array<int64_t>({37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83});
// A step along one axis must not look like this many or fewer along the last.
constexpr int64_t kNearestAlias = 3;

// How far apart the neighbours along each axis but the last are, counted in positions.
void AppendStrides(const Array& array, const reference::PositionDims& dims,
                   std::vector<int64_t>& strides) {
  int64_t stride = 1;
  for (size_t d = dims.size(); d-- > 0;) {
    if (!dims[d] || array.shape()[d] <= 1) continue;
    if (stride > kNearestAlias) strides.push_back(stride);
    stride *= array.shape()[d];
  }
}

}  // namespace

void RepeatPositions(const Program& program, const Arrays& operands) {
  std::map<std::string, reference::PositionDims> inputs = reference::FindPositionDims(program);
  std::erase_if(inputs, [&](const auto& entry) {
    return !operands.contains(entry.first) || std::ranges::count(entry.second, true) == 0;
  });
  std::vector<int64_t> strides;
  for (const auto& [name, dims] : inputs) AppendStrides(operands.at(name), dims, strides);
  const auto* period = std::ranges::find_if(kPeriods, [&](int64_t each) {
    return std::ranges::none_of(strides, [&](int64_t stride) {
      return (stride + kNearestAlias) % each <= 2 * kNearestAlias;
    });
  });
  if (period == kPeriods.end()) return;
  for (const auto& [name, dims] : inputs) {
    const Array& array = operands.at(name);
    if (array.size() == 0) continue;
    const reference::PositionLayout layout(array.shape(), dims);
    std::vector<int64_t> sources(layout.starts.size());
    for (int64_t p = 0; p < std::ssize(sources); ++p) sources[p] = p % *period;
    reference::CopyPositions(array, layout, sources, array, layout);
  }
}

}  // namespace whet
