#include "compiler/graph/planning/images.h"

#include <algorithm>
#include <optional>

#include "compiler/graph/analysis.h"

namespace whet {
namespace {

// Adds the tensor if its channels are first or last, unless all layouts would give the same bytes.
void AddImage(const Tensor& tensor, int channel_axis, int batch_axes, Images& images) {
  const int rank = static_cast<int>(tensor.shape.size());
  if (channel_axis != rank - 1 && channel_axis != batch_axes) return;
  if (channel_axis < batch_axes || tensor.shape[channel_axis].AsConstant().value_or(0) < 2) return;
  Shape pixels = tensor.shape;
  pixels.erase(pixels.begin() + channel_axis);
  pixels.erase(pixels.begin(), pixels.begin() + batch_axes);
  if (ElementCount(pixels) == 1) return;
  const Layout layout = channel_axis == rank - 1 ? Layout::kLast : Layout::kFirst;
  images.try_emplace(tensor.name, Image{tensor, layout, batch_axes});
}

// The position of the only item that passes, if there is just one.
template <typename T, typename Test>
std::optional<int> OnlyPosition(const std::vector<T>& items, const Test& test) {
  if (std::ranges::count_if(items, test) != 1) return std::nullopt;
  return static_cast<int>(std::ranges::find_if(items, test) - items.begin());
}

void AddConvolution(const Stage& stage, const StageInfo& info, const NameSet& constants,
                    Images& images) {
  const std::optional<int> channel_axis = OnlyPosition(stage.axes, [&](const Var& axis) {
    return !IsUnit(axis) && std::ranges::count(info.channels, axis) > 0;
  });
  if (!channel_axis || !info.reduction) return;
  const int rank = static_cast<int>(stage.axes.size());
  std::vector<Expr> reads = Reads(*info.reduction);
  std::erase_if(reads, [&](const Expr& read) {
    return constants.contains(read->tensor.name) || std::ssize(read->indices) != rank;
  });
  int batch_axes = rank >= 4 || std::ssize(info.window) == rank - 2 ? 1 : 0;
  if (info.window.empty()) {
    // Without a window, only its neighbours or its rank tell it from a dense layer.
    const auto image = std::ranges::find_if(
        reads, [&](const Expr& read) { return images.contains(read->tensor.name); });
    if (image == reads.end() && rank < 4) return;
    if (image != reads.end()) batch_axes = images.at((*image)->tensor.name).batch_axes;
  }
  AddImage(stage.tensor, *channel_axis, batch_axes, images);
  const std::vector<Var>& across = info.depth.empty() ? info.channels : info.depth;
  for (const Expr& read : reads) {
    const std::optional<int> axis =
        OnlyPosition(read->indices, [&](const Index& index) { return UsesAny(index, across); });
    if (axis) AddImage(read->tensor, *axis, batch_axes, images);
  }
}

void AddFollower(const Stage& stage, Images& images) {
  for (const Expr& read : Reads(stage.body)) {
    const auto found = images.find(read->tensor.name);
    if (found == images.end() || read->indices.size() != stage.axes.size()) continue;
    const Image image = found->second;
    const std::optional<int> axis = OnlyPosition(
        stage.axes, [&](const Var& var) { return read->indices[image.channel_axis()].Uses(var); });
    if (axis) AddImage(stage.tensor, *axis, image.batch_axes, images);
  }
}

// Moves the channels of a position or a shape. Only blocks need the two functions.
template <typename Outer, typename Inner>
std::vector<Index> MoveChannels(const Image& image, Layout layout, std::vector<Index> items,
                                const Outer& outer, const Inner& inner) {
  const Index channel = items[image.channel_axis()];
  items.erase(items.begin() + image.channel_axis());
  if (layout != Layout::kLast) {
    items.insert(items.begin() + image.batch_axes,
                 layout == Layout::kFirst ? channel : outer(channel));
  }
  if (layout != Layout::kFirst) items.push_back(layout == Layout::kLast ? channel : inner(channel));
  return items;
}

}  // namespace

const char* LayoutName(Layout layout) {
  if (layout == Layout::kLast) return "last";
  return layout == Layout::kFirst ? "first" : "blocked";
}

bool Image::HasBlocks(int block) const {
  const int64_t channels = tensor.shape[channel_axis()].constant_term();
  return channels > block && channels % block == 0;
}

Tensor Image::StoredAs(Layout other, int block) const {
  return {tensor.name, tensor.type,
          MoveChannels(
              *this, other, tensor.shape, [&](const Index& all) { return FloorDiv(all, block); },
              [&](const Index& /*all*/) { return Index(block); })};
}

std::vector<Index> Image::PositionIn(Layout other, int block, std::vector<Index> position) const {
  return MoveChannels(
      *this, other, std::move(position), [&](const Index& c) { return FloorDiv(c, block); },
      [&](const Index& c) { return FloorMod(c, block); });
}

Stage Image::Storing(const Stage& stage, Layout other, int block) const {
  return MakeStage(tensor.name, StoredAs(other, block).shape, [&](std::vector<Index> at) {
    Index channel = 0;
    if (other != Layout::kLast) {
      channel = at[batch_axes] * (other == Layout::kBlocked ? block : 1);
      at.erase(at.begin() + batch_axes);
    }
    if (other != Layout::kFirst) {
      channel = channel + at.back();
      at.pop_back();
    }
    at.insert(at.begin() + channel_axis(), channel);
    return ElementAt(stage, at);
  });
}

Images FindImages(const Program& program) {
  const NameSet constants = ConstantTensors(program);
  Images images;
  for (const Stage& stage : program.stages) {
    if (constants.contains(stage.tensor.name)) continue;
    const StageInfo info = AnalyzeStage(stage, constants);
    if (info.weights) {
      AddConvolution(stage, info, constants, images);
    } else if (!info.is_contraction()) {
      AddFollower(stage, images);
    }
  }
  return images;
}

}  // namespace whet
