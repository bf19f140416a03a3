#pragma once

#include <algorithm>
#include <vector>

namespace whet {

// The middle value, or the mean of the two. Requires at least one.
inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace whet
