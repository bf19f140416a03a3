// Convolutions with constant weights by minimal filtering (Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks", 2016): one stage transforms the image block by block, one
// multiplies it by the transformed weights, and one transforms the products back.
//
// For 3x3 taps, a block of m x m outputs takes (m + 2)^2 multiplications per pair of channels, not
// 9 m^2: 2.25 times fewer for m = 2, and 4 times for m = 4. The price is two transforms, more
// rounding error, and weights 1.8 or 4 times as large. So it stops paying on small images with many
// channels, where fetching the weights takes longer than using them.
//
// On bytes, the transforms for m = 2 fit i16, once the weights are doubled along each dimension.
// The sums are then a power of two times the direct form's, exactly.
#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/convolution.h"
#include "compiler/schedule/implementation.h"
#include "compiler/schedule/minimal_filter.h"

namespace whet {
namespace {

using Line = MinimalFilter::Line;

// A block is transformed as one register tile.
constexpr int kMostPointsInBlock = 49;
constexpr int kMostTaps = 32;
constexpr int kLongestStride = 4;
// Less does not pay for the transforms.
constexpr double kLeastSaving = 1.3;

// How large the transforms may be. Their rounding errors multiply across dimensions.
struct Reach {
  int outputs;
  int points_in_line;   // Of a piece, if only one dimension is transformed.
  int points_in_plane;  // And if two are.
  const Reach* smaller = nullptr;
  bool on_bytes = false;
};
constexpr Reach kSmall = {2, 5, 4};
constexpr Reach kLarge = {4, MinimalFilter::kMostPointsInPiece, 6, &kSmall};
constexpr Reach kExact = {2, 4, 4, nullptr, true};

// A tap, which the image depends on only through stride * axis + tap.
struct Slide {
  Var tap;
  int axis;  // Of the stage.
  int stride;

  int taps() const { return static_cast<int>(tap.extent().constant_term()); }
};

struct Sliding : Convolution {
  std::vector<Slide> slides;  // One for each tap.
  std::vector<Var> filters;   // The axes that the weights depend on: two, with blocked channels.
};

bool MovesWith(const Expr& image, const Var& axis, int stride, const Var& tap) {
  bool holds = true;
  Visit(image, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      const std::optional<Index> along_tap = index.StrideOf(tap);
      holds = holds && along_tap && index.StrideOf(axis) == *along_tap * stride;
    }
  });
  return holds;
}

std::optional<Slide> FindSlide(const Stage& stage, const Expr& image, const Var& tap) {
  if (tap.extent().AsConstant().value_or(kMostTaps + 1) > kMostTaps) return std::nullopt;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    for (int stride = 1; stride <= kLongestStride; ++stride) {
      if (MovesWith(image, stage.axes[axis], stride, tap)) return Slide{tap, axis, stride};
    }
  }
  return std::nullopt;
}

bool HasTypesFor(const Convolution& found, const Reach& reach) {
  // Four times the sum must fit i32. What wraps round on the way to it does no harm.
  constexpr int64_t kMostByteTerms = INT32_MAX / (4 * 255 * 128);
  if (reach.on_bytes) {
    return found.on_bytes() && JointExtent(found.sum->vars).constant_term() <= kMostByteTerms;
  }
  const auto is_float = [](const Expr& expr) { return expr->type == Type::kF32; };
  return is_float(found.sum) && is_float(found.image) && is_float(found.weight);
}

std::optional<Sliding> MatchSliding(const Program& program, const Stage& stage,
                                    const Reach& reach) {
  const std::optional<Convolution> convolution = MatchConvolution(program, stage);
  if (!convolution || convolution->channels.empty() || !HasTypesFor(*convolution, reach)) {
    return std::nullopt;
  }
  Sliding found{*convolution};
  const std::set<Var> in_image = FreeVars(found.image);
  const std::set<Var> in_weight = FreeVars(found.weight);
  for (const Var& axis : stage.axes) {
    if (!in_weight.contains(axis)) continue;
    if (in_image.contains(axis)) return std::nullopt;
    found.filters.push_back(axis);
  }
  for (const Var& tap : found.taps) {
    const std::optional<Slide> slide = FindSlide(stage, found.image, tap);
    if (!slide || std::ranges::count(found.slides, slide->axis, &Slide::axis) > 0) {
      return std::nullopt;
    }
    found.slides.push_back(*slide);
  }
  return found.filters.empty() ? std::nullopt : std::optional(std::move(found));
}

double SavingOf(const std::vector<MinimalFilter>& filters) {
  double saving = 1;
  for (const MinimalFilter& filter : filters) saving *= filter.saving();
  return saving;
}

// The filters that save most: for the last slide or the last two. None if all save too little, or
// no more than those of a smaller reach.
std::vector<MinimalFilter> ChooseFilters(std::span<const Slide> slides, const Reach& reach) {
  std::vector<MinimalFilter> best;
  const double least = std::max(
      kLeastSaving, reach.smaller != nullptr ? SavingOf(ChooseFilters(slides, *reach.smaller)) : 1);
  for (size_t count = 1; count <= std::min<size_t>(2, slides.size()); ++count) {
    for (int outputs = 2; outputs <= reach.outputs; ++outputs) {
      std::vector<MinimalFilter> filters;
      int points = 1;
      for (const Slide& slide : slides.last(count)) {
        filters.emplace_back(outputs, slide.taps(), slide.stride,
                             count == 1 ? reach.points_in_line : reach.points_in_plane);
        points *= filters.back().points();
      }
      if (points <= kMostPointsInBlock && SavingOf(filters) > std::max(least, SavingOf(best))) {
        best = std::move(filters);
      }
    }
  }
  return best;
}

// line[position]. The choice costs nothing once the position is unrolled.
Expr Pick(const Line& line, const Index& position) {
  Expr value = line.back();
  for (int i = static_cast<int>(line.size()) - 2; i >= 0; --i) {
    value = When({i - position}, line[i], value);
  }
  return value;
}

// Replaces one convolution by its transforms and a batch of matrix products. The slides that have
// no filter stay in the sum of those products.
class WinogradRewriter {
 public:
  WinogradRewriter(Rewritten& result, Stage stage, Sliding found,
                   std::vector<MinimalFilter> filters)
      : result_(result),
        stage_(std::move(stage)),
        found_(std::move(found)),
        filters_(std::move(filters)),
        direct_(found_.slides.begin(), found_.slides.end() - std::ssize(filters_)),
        filtered_(found_.slides.end() - std::ssize(filters_), found_.slides.end()),
        block_size_(stage_.axes.size()) {
    for (size_t i = 0; i < filters_.size(); ++i) {
      block_size_[filtered_[i].axis] = filters_[i].outputs();
      points_.emplace_back(filters_[i].points());
    }
    for (int axis = 0; axis < std::ssize(stage_.axes); ++axis) {
      if (std::ranges::count(found_.filters, stage_.axes[axis]) > 0) continue;
      block_axes_.push_back(axis);
      blocks_.push_back(CeilDiv(stage_.tensor.shape[axis], std::max(block_size_[axis], 1)));
    }
  }

  void Run() {
    const Tensor weights = AddWeights();
    const Stage image = TransformedImage();
    const Stage products = Products(image.tensor, weights);
    const Stage output = Output(products.tensor);

    std::vector<int>& image_tile = result_.rules[image.tensor.name].pinned;
    image_tile.assign(blocks_.size(), 1);
    for (const MinimalFilter& filter : filters_) image_tile.push_back(filter.points());
    image_tile.push_back(0);
    result_.rules[output.tensor.name].pinned = block_size_;

    ReplaceStage(result_.program, {image, products, output});
  }

 private:
  // One of a filter's transforms, and the length of the lines that it takes.
  struct Transform {
    Line (MinimalFilter::*apply)(const Line&) const;
    int (MinimalFilter::*length)() const;
  };
  // Gives the element at one offset for each filter.
  using Block = std::function<Expr(const std::vector<Index>&)>;

  Extent Channels() const { return JointExtent(found_.channels); }
  Extent Filters() const { return JointExtent(found_.filters); }

  // Of the transformed image and weights.
  Type FactorType() const { return found_.on_bytes() ? Type::kI16 : Type::kF32; }
  // What makes integers of the transformed weights.
  Expr Scale(Type type) const { return IntegerLiteral(type, int64_t{1} << filters_.size()); }

  std::string Name(const std::string& suffix) const {
    return UnusedName(result_.program, stage_.tensor.name + suffix);
  }

  size_t BlockAxisOf(const Slide& slide) const {
    return std::ranges::find(block_axes_, slide.axis) - block_axes_.begin();
  }

  static std::vector<Index> Joined(std::initializer_list<std::span<const Index>> parts) {
    std::vector<Index> all;
    for (const std::span<const Index> part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  // The element at `position` of `block`, after `transform` along each dimension.
  Expr Transformed(const Transform& transform, std::span<const Index> position, const Block& block,
                   const std::vector<Index>& later_offsets = {}) const {
    if (position.empty()) return block(later_offsets);
    const size_t last = position.size() - 1;
    Line line;
    for (int i = 0; i < (filters_[last].*transform.length)(); ++i) {
      line.push_back(Transformed(transform, position.first(last), block,
                                 Joined({std::vector<Index>{i}, later_offsets})));
    }
    return Pick((filters_[last].*transform.apply)(line), position[last]);
  }

  // Filters go last before the transform, so that only a copy of the small tensor has to gather.
  Tensor AddWeights() {
    Shape lengths;
    for (const Slide& slide : filtered_) lengths.push_back(slide.tap.extent());
    Shape terms;
    for (const Slide& slide : direct_) terms.push_back(slide.tap.extent());
    terms.insert(terms.end(), {Channels(), Filters()});

    const Stage taps = MakeStage(Name("_taps"), Joined({lengths, terms}), [&](const auto& at) {
      Substitution position;
      auto next = at.begin();
      for (const Slide& slide : filtered_) position.vars[slide.tap] = *next++;
      for (const Slide& slide : direct_) position.vars[slide.tap] = *next++;
      SetJointIndex(found_.channels, next[0], position);
      SetJointIndex(found_.filters, next[1], position);
      return Substitute(found_.weight, position);
    });
    const Stage weights =
        MakeStage(Name("_weights"), Joined({points_, terms}), [&](std::span<const Index> at) {
          const Expr weight = Transformed(
              {&MinimalFilter::Weights, &MinimalFilter::taps}, at.first(points_.size()),
              [&](const std::vector<Index>& offsets) {
                return Cast(Type::kF32,
                            Read(taps.tensor, Joined({offsets, at.last(terms.size())})));
              });
          return found_.on_bytes() ? Cast(Type::kI16, weight * Scale(Type::kF32)) : weight;
        });
    result_.derived[weights.tensor.name] = {
        {*result_.program.FindOperand(found_.weight->tensor.name)},
        {taps, weights},
        {weights.tensor.name}};
    result_.program.operands.push_back({weights.tensor, true});
    return weights.tensor;
  }

  // How many positions of the padded image some output reads.
  Extent Reached(const Slide& slide) const {
    return (stage_.tensor.shape[slide.axis] - 1) * slide.stride + slide.taps();
  }

  // The image at `offsets` in a block. Past the last position that some output needs it is 0, or
  // for bytes, where it cancels exactly, whatever they are padded with.
  Expr Pixel(std::span<const Index> at, const std::vector<Index>& offsets) const {
    Substitution position;
    for (size_t b = 0; b < block_axes_.size(); ++b) {
      position.vars[stage_.axes[block_axes_[b]]] = at[b];
    }
    SetJointIndex(found_.channels, at.back(), position);
    for (const Slide& slide : found_.slides) {
      position.vars[slide.tap] = std::exchange(position.vars[stage_.axes[slide.axis]], 0);
    }
    std::vector<Index> inside;
    for (size_t i = 0; i < filtered_.size(); ++i) {
      Index& along = position.vars[filtered_[i].tap];
      along = along * (int64_t{filters_[i].outputs()} * filters_[i].stride()) + offsets[i];
      inside.push_back(Reached(filtered_[i]) - 1 - along);
    }
    const Expr pixel = Substitute(found_.image, position);
    if (pixel->op != Op::kWhen || !(found_.on_bytes() || IsLiteral(pixel->operands[1], 0))) {
      return When(inside, pixel, Literal(pixel->type, 0));
    }
    // One guard is cheaper than two, and padding mostly implies the new conditions.
    std::erase_if(inside, [&](const Index& condition) {
      return std::ranges::any_of(pixel->indices, [&](const Index& padding) {
        return (condition - padding).AsConstant().value_or(-1) >= 0;
      });
    });
    inside.insert(inside.end(), pixel->indices.begin(), pixel->indices.end());
    return When(inside, pixel->operands[0], pixel->operands[1]);
  }

  // This and the products have the blocks, then the point in the block, then a channel.
  Stage TransformedImage() const {
    Shape shape = Joined({blocks_, points_, Shape{Channels()}});
    for (const Slide& slide : direct_) shape[BlockAxisOf(slide)] = Reached(slide);
    return MakeStage(Name("_image"), shape, [&](std::span<const Index> at) {
      return Transformed({&MinimalFilter::Input, &MinimalFilter::window},
                         at.subspan(blocks_.size(), points_.size()),
                         [&](const std::vector<Index>& offsets) {
                           return Cast(FactorType(), Pixel(at, offsets));
                         });
    });
  }

  Stage Products(const Tensor& image, const Tensor& weights) const {
    const Shape shape = Joined({blocks_, points_, Shape{Filters()}});
    return MakeStage(Name("_products"), shape, [&](const std::vector<Index>& at) {
      std::vector<Var> terms;
      std::vector<Index> pixel = at;
      std::vector<Index> weight(at.begin() + std::ssize(blocks_), at.end() - 1);
      for (const Slide& slide : direct_) {
        const Var& tap = terms.emplace_back("tap", slide.tap.extent());
        Index& along = pixel[BlockAxisOf(slide)];
        along = along * slide.stride + tap;
        weight.emplace_back(tap);
      }
      pixel.back() = terms.emplace_back("k", Channels());
      weight.insert(weight.end(), {pixel.back(), at.back()});
      const Type type = found_.sum->type;
      return Reduce(Op::kSum, terms,
                    Cast(type, Read(image, pixel)) * Cast(type, Read(weights, weight)));
    });
  }

  Stage Output(const Tensor& products) const {
    std::vector<Index> block;
    for (const int axis : block_axes_) {
      block.push_back(FloorDiv(stage_.axes[axis], std::max(block_size_[axis], 1)));
    }
    std::vector<Index> position;
    for (const Slide& slide : filtered_) {
      position.push_back(FloorMod(stage_.axes[slide.axis], block_size_[slide.axis]));
    }
    const std::vector<Index> filter = {JointIndex(found_.filters)};
    Expr sum = Transformed({&MinimalFilter::Output, &MinimalFilter::points}, position,
                           [&](const std::vector<Index>& point) {
                             return Read(products, Joined({block, point, filter}));
                           });
    if (found_.on_bytes()) sum = sum / Scale(Type::kI32);
    return {stage_.tensor, stage_.axes, ReplaceNode(stage_.body, found_.sum, sum)};
  }

  Rewritten& result_;
  const Stage stage_;
  const Sliding found_;
  const std::vector<MinimalFilter> filters_;
  const std::vector<Slide> direct_;
  const std::vector<Slide> filtered_;  // One for each filter.
  std::vector<int> block_size_;        // By axis of the stage: outputs, or 0 with no filter.
  Shape points_;                       // By filter.
  std::vector<int> block_axes_;        // All of the stage's but the weights'.
  Shape blocks_;                       // How many blocks lie along each of those.
};

std::optional<Rewritten> Winograd(const Reach& reach, const Program& workload) {
  const Program live = RemoveDeadStages(workload);
  Rewritten result{live};
  for (const Stage& stage : live.stages) {
    const std::optional<Sliding> found = MatchSliding(live, stage, reach);
    if (!found) continue;
    std::vector<MinimalFilter> filters = ChooseFilters(found->slides, reach);
    if (!filters.empty()) WinogradRewriter(result, stage, *found, std::move(filters)).Run();
  }
  return result.derived.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

std::optional<Rewritten> Winograd2(const Program& workload) { return Winograd(kSmall, workload); }

std::optional<Rewritten> Winograd4(const Program& workload) { return Winograd(kLarge, workload); }

std::optional<Rewritten> WidenedWinograd(const Program& workload) {
  return Winograd(kExact, workload);
}

}  // namespace whet
