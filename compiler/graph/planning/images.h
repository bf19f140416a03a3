// The tensors whose layout is worth a choice: those with channels and pixels, around convolutions.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/program.h"

namespace whet {

enum class Layout : uint8_t {
  kLast,     // [batch, pixels..., channels]
  kFirst,    // [batch, channels, pixels...]
  kBlocked,  // [batch, channels / block, pixels..., block]
};
inline constexpr std::array<Layout, 3> kLayouts = {Layout::kLast, Layout::kFirst, Layout::kBlocked};

// "last", "first" or "blocked".
const char* LayoutName(Layout layout);

struct Image {
  // Whether blocks of `block` channels can be a layout of its own.
  bool HasBlocks(int block) const;
  // The tensor, and the position of one of its elements, in another layout.
  Tensor StoredAs(Layout other, int block) const;
  std::vector<Index> PositionIn(Layout other, int block, std::vector<Index> position) const;
  // The stage that computes the tensor, storing it in another layout.
  Stage Storing(const Stage& stage, Layout other, int block) const;

  int channel_axis() const {
    return layout == Layout::kFirst ? batch_axes : static_cast<int>(tensor.shape.size()) - 1;
  }

  Tensor tensor;
  Layout layout = Layout::kLast;  // As the graph has it. Never blocked.
  int batch_axes = 0;
};
using Images = absl::flat_hash_map<std::string, Image>;

// What convolutions read and write, and what element-wise stages and pools make of that.
Images FindImages(const Program& program);

}  // namespace whet
