#include "client/driver/own_sizes.h"

#include <set>

#include "proto/status.h"

namespace whet {

Dimensions OwnDimensions(const Model& model) {
  const std::set<std::string> computed = model.ComputedSymbols();
  Dimensions own;
  for (const auto& [name, dimension] : model.dimensions) {
    if (!dimension.definition && !computed.contains(name)) own.emplace(name, dimension);
  }
  return own;
}

Sizes SizesAmong(const Sizes& sizes, const Dimensions& dimensions) {
  Sizes among;
  for (const auto& [name, size] : sizes) {
    if (dimensions.contains(name)) among.emplace(name, size);
  }
  return among;
}

std::string RangeFlagText(const Range& range) {
  return Cat(range.lowest, "..", range.open() ? "" : Cat(range.highest));
}

std::string RangeInWords(const Range& range, int64_t step) {
  return Cat("from ", range.lowest, range.open() ? " up" : Cat(" to ", range.highest),
             step > 1 ? Cat(" in steps of ", step) : "");
}

}  // namespace whet
