#include "compiler/graph/planning/dispatch.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

namespace whet {
namespace {

using Landmarks = std::vector<const Landmark*>;

double PositiveSize(int64_t size) { return size > 0 ? static_cast<double>(size) : 0.5; }

// The largest value of `symbol` that goes with `below` and not with `above`.
int64_t Boundary(const Landmark& below, const Landmark& above, const std::string& symbol) {
  const int64_t low = below.sizes.at(symbol);
  const int64_t high = above.sizes.at(symbol);
  double boundary = std::sqrt(PositiveSize(low) * PositiveSize(high));
  const auto has_both = [&](const Landmark& at) {
    return at.costs.contains(below.variant) && at.costs.contains(above.variant);
  };
  if (has_both(below) && has_both(above)) {
    // Costs are taken to be linear between the two sizes.
    const double lead = below.costs.at(above.variant) - below.costs.at(below.variant);
    const double lag = above.costs.at(below.variant) - above.costs.at(above.variant);
    if (lead >= 0 && lag >= 0 && lead + lag > 0) {
      boundary =
          std::lerp(static_cast<double>(low), static_cast<double>(high), lead / (lead + lag));
    }
  }
  return std::clamp(static_cast<int64_t>(boundary), low, high - 1);
}

struct SizeCut {
  std::string symbol;
  int64_t last_below = 0;
};

// Cuts between the closest landmarks with different variants, along the symbol that differs most.
std::optional<SizeCut> ChooseSizeCut(const Landmarks& landmarks) {
  const Landmark* a = nullptr;
  const Landmark* b = nullptr;
  for (const Landmark* x : landmarks) {
    for (const Landmark* y : landmarks) {
      if (x->variant != y->variant &&
          (a == nullptr || SizeDistance(x->sizes, y->sizes) < SizeDistance(a->sizes, b->sizes))) {
        a = x;
        b = y;
      }
    }
  }
  if (a == nullptr) return std::nullopt;
  const auto& [symbol, size] = *std::ranges::max_element(a->sizes, {}, [&](const auto& entry) {
    return SizeDistance({entry}, {*b->sizes.find(entry.first)});
  });
  if (size > b->sizes.at(symbol)) std::swap(a, b);
  return SizeCut{symbol, Boundary(*a, *b, symbol)};
}

void DivideBox(const Landmarks& landmarks, const SymbolRanges& box,
               std::vector<std::vector<SymbolRanges>>& regions) {
  const std::optional<SizeCut> cut = ChooseSizeCut(landmarks);
  if (!cut) {
    regions[landmarks[0]->variant].push_back(box);
    return;
  }
  for (const bool below : {true, false}) {
    SymbolRanges half = box;
    Range& range = half.try_emplace(cut->symbol, Range{0, Index::kLimit}).first->second;
    range =
        below ? Range{range.lowest, cut->last_below} : Range{cut->last_below + 1, range.highest};
    Landmarks inside = landmarks;
    std::erase_if(inside, [&](const Landmark* landmark) {
      return (landmark->sizes.at(cut->symbol) <= cut->last_below) != below;
    });
    DivideBox(inside, half, regions);
  }
}

}  // namespace

double SizeDistance(const Sizes& a, const Sizes& b) {
  double distance = 0;
  for (const auto& [symbol, size] : a) {
    distance += std::abs(std::log2(PositiveSize(size) / PositiveSize(b.at(symbol))));
  }
  return distance;
}

std::vector<std::vector<SymbolRanges>> DivideSizes(std::span<const Landmark> landmarks,
                                                   int variant_count) {
  Landmarks all;
  for (const Landmark& landmark : landmarks) all.push_back(&landmark);
  std::vector<std::vector<SymbolRanges>> regions(variant_count);
  DivideBox(all, {}, regions);
  return regions;
}

}  // namespace whet
