// Convolutions with constant weights by minimal filtering (Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks", 2016): one stage transforms the image block by block, one
// multiplies it by the transformed weights, and one transforms the products back.
//
// For 3x3 taps, a block of m x m outputs takes (m + 2)^2 multiplications per pair of channels, not
// 9 m^2: 2.25 times fewer for m = 2, and 4 times for m = 4. The price is two transforms, more
// rounding error, and weights 1.8 or 4 times as large. So it stops paying on small images with many
// channels, where fetching the weights takes longer than using them.
//
// Along one dimension alone the errors leave room for larger transforms: 8 outputs of 5 taps take
// 12 multiplications, not 40. A dilated window is first turned into a plain one (dilation.h).
//
// In f32 the transforms mix the neighbours in a block, so winograd_guard.h checks their error.
//
// On bytes, the transforms for m = 2 fit i16, once the weights are doubled along each dimension.
// The sums are then a power of two times the direct form's, exactly. So do those of
// integer_filter.h for m = 4.
#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "compiler/schedule/implementations/dilation.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/implementations/integer_filter.h"
#include "compiler/schedule/implementations/minimal_filter.h"
#include "compiler/schedule/implementations/sliding.h"
#include "compiler/schedule/implementations/winograd_guard.h"

namespace whet {
namespace {

using Line = MinimalFilter::Line;

// A block is transformed as one register tile.
constexpr int kMostPointsInBlock = 49;
// Less does not pay for the transforms.
constexpr double kLeastSaving = 1.3;

// How large the transforms may be. Their rounding errors multiply across dimensions.
struct Reach {
  int outputs;
  int points_in_line;   // Of a piece, if only one dimension is transformed.
  int points_in_plane;  // And if two are. 0 if they may not be.
  const Reach* smaller = nullptr;
  bool on_bytes = false;
  double least_gain = 1;  // By which its saving must exceed that of the smaller ones.
};
constexpr Reach kSmall = {2, 5, 4};
constexpr Reach kLarge = {4, 8, 6, &kSmall};
// Windows of two or three taps gain too little to be worth several times the error.
constexpr Reach kLong = {8, MinimalFilter::kMostPointsInPiece, 0, &kLarge, false, 1.22};
constexpr Reach kWide = {6, 0, 8};  // For ChooseWideFilters.
constexpr Reach kExact = {2, 4, 4, nullptr, true};

bool HasTypesFor(const Convolution& found, const Reach& reach) {
  // Four times the sum must fit i32. What wraps round on the way to it does no harm.
  constexpr int64_t kMostByteTerms = INT32_MAX / (4 * 255 * 128);
  if (reach.on_bytes) {
    return found.on_bytes && CountOf(found.sum->vars).constant_term() <= kMostByteTerms;
  }
  const auto is_float = [](const Expr& expr) { return expr->type == Type::kF32; };
  return is_float(found.sum) && is_float(found.image) && is_float(found.weight);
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
  double least = kLeastSaving;
  for (const Reach* smaller = reach.smaller; smaller != nullptr; smaller = smaller->smaller) {
    least = std::max(least, reach.least_gain * SavingOf(ChooseFilters(slides, *smaller)));
  }
  const size_t most = std::min<size_t>(reach.points_in_plane > 0 ? 2 : 1, slides.size());
  for (size_t count = 1; count <= most; ++count) {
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

// For the last two slides, if both have 3 taps and a stride of 1. The weights take 8 times the
// bytes, which is too much memory for what a large layer gains on a few blocks.
std::vector<MinimalFilter> LargeFiltersOnIntegers(const Sliding& found) {
  constexpr int64_t kLargeWeights = 1 << 21;
  constexpr int64_t kFewPixels = 64;
  const Extent pixels = FloorDiv(ElementCount(found.stage.tensor.shape), CountOf(found.filters));
  if (ElementCount(found.weight->tensor.shape).constant_term() >= kLargeWeights &&
      pixels.is_constant() && pixels.constant_term() <= kFewPixels) {
    return {};
  }
  const std::span<const Slide> slides = found.slides;
  const auto suits = [](const Slide& slide) { return slide.taps() == 3 && slide.stride == 1; };
  if (slides.size() < 2 || !std::ranges::all_of(slides.last(2), suits)) return {};
  return {MinimalFilter::OnIntegers(), MinimalFilter::OnIntegers()};
}

// The multiplications of whole blocks, over those of the direct form. `filters` are for `slides`.
double ShareOfProducts(const Stage& stage, std::span<const Slide> slides,
                       const std::vector<MinimalFilter>& filters) {
  double share = 1;
  for (size_t i = 0; i < filters.size(); ++i) {
    const int64_t outputs = filters[i].outputs();
    const int64_t length = stage.tensor.shape[slides[i].axis].AsConstant().value_or(outputs);
    const double blocks = static_cast<double>(std::max<int64_t>(length, 1)) / outputs;
    share *= std::ceil(blocks) / blocks / filters[i].saving();
  }
  return share;
}

// For the last two slides: the blocks that cover the image with the fewest multiplications. None
// unless that is well under what kLarge takes, since the weights grow and so does the error.
std::vector<MinimalFilter> ChooseWideFilters(const Sliding& found, const Reach& reach) {
  constexpr int kMostPointsInLine = 9;
  // An image of free size has blocks that overhang it, and a transform that spends much of its time
  // on finding its pixels. So it takes more to pay.
  const auto is_fixed = [&](const Slide& slide) {
    return found.stage.tensor.shape[slide.axis].is_constant();
  };
  const double worthwhile = std::ranges::all_of(found.slides, is_fixed) ? 0.92 : 0.7;
  const std::span<const Slide> all = found.slides;
  const std::vector<MinimalFilter> usual = ChooseFilters(all, kLarge);
  if (all.size() < 2 || usual.empty()) return {};
  std::vector<MinimalFilter> best;
  for (const Slide& slide : all.last(2)) {
    std::vector<MinimalFilter> fitting;
    for (int outputs = 2; outputs <= reach.outputs; ++outputs) {
      const MinimalFilter filter(outputs, slide.taps(), slide.stride, reach.points_in_plane);
      if (filter.points() <= kMostPointsInLine) fitting.push_back(filter);
    }
    if (fitting.empty()) return {};
    best.push_back(std::ranges::min(fitting, {}, [&](const MinimalFilter& filter) {
      return ShareOfProducts(found.stage, {&slide, 1}, {filter});
    }));
  }
  const double most = worthwhile * ShareOfProducts(found.stage, all.last(usual.size()), usual);
  if (ShareOfProducts(found.stage, all.last(2), best) > most) best.clear();
  return best;
}

// The inverse transform magnifies the rounding errors of the sums over channels, and those grow
// with their length. Along one axis a larger transform may save little more than a small one, which
// over many channels is not worth that: it doubled the error of a speech model for 2% of its time.
bool IsWorthItsError(const Sliding& found, const std::vector<MinimalFilter>& filters) {
  constexpr int64_t kManyChannels = 128;
  constexpr double kLeastGain = 1.4;
  return filters.size() != 1 || CountOf(found.channels).constant_term() <= kManyChannels ||
         SavingOf(filters) >= kLeastGain * SavingOf(ChooseFilters(found.slides, kSmall));
}

std::vector<MinimalFilter> FiltersOf(const Sliding& found, const Reach& reach) {
  if (&reach == &kWide) return ChooseWideFilters(found, reach);
  if (reach.on_bytes && reach.outputs == 4) return LargeFiltersOnIntegers(found);
  std::vector<MinimalFilter> filters = ChooseFilters(found.slides, reach);
  if (reach.smaller != nullptr && !IsWorthItsError(found, filters)) filters.clear();
  return filters;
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
  // The filters are for the last slides, whose `outputs` are theirs.
  WinogradRewriter(Rewritten& result, Sliding found, std::vector<MinimalFilter> filters)
      : result_(result),
        found_(std::move(found)),
        filters_(std::move(filters)),
        direct_(found_.slides.begin(), found_.slides.end() - std::ssize(filters_)),
        filtered_(found_.slides.end() - std::ssize(filters_), found_.slides.end()),
        blocks_(found_.Blocks()) {
    for (const MinimalFilter& filter : filters_) points_.emplace_back(filter.points());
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
    std::vector<int>& output_tile = result_.rules[output.tensor.name].pinned;
    output_tile.resize(output.axes.size());
    for (const Slide& slide : filtered_) output_tile[slide.axis] = slide.outputs;

    ReplaceStage(result_.program, {image, products, output});
    if (!found_.on_bytes) AddWinogradGuard(found_, image.tensor.name, result_);
  }

 private:
  // One of a filter's transforms, and the length of the lines that it takes.
  struct Transform {
    Line (MinimalFilter::*apply)(const Line&) const;
    int (MinimalFilter::*length)() const;
  };
  // Gives the element at one offset for each filter.
  using Block = std::function<Expr(const std::vector<Index>&)>;

  Extent Channels() const { return CountOf(found_.channels); }
  Extent Filters() const { return CountOf(found_.filters); }

  // Of the transformed image and weights.
  Type FactorType() const { return found_.on_bytes ? Type::kI16 : Type::kF32; }
  // What makes integers of the transformed weights.
  int WeightScale() const { return filters_[0].scale() > 1 ? 1 : 1 << filters_.size(); }
  int OutputScale() const {
    int scale = WeightScale();
    for (const MinimalFilter& filter : filters_) scale *= filter.scale();
    return scale;
  }

  std::string Name(const std::string& suffix) const {
    return UnusedName(result_.program, found_.stage.tensor.name + suffix);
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
          return found_.on_bytes ? Cast(Type::kI16, weight * Literal(Type::kF32, WeightScale()))
                                 : weight;
        });
    return result_.AddConstant(found_.weight->tensor, {taps, weights});
  }

  // The image at `offsets` in a block.
  Expr Pixel(std::span<const Index> at, const std::vector<Index>& offsets) const {
    std::vector<Index> position(at.begin(), at.begin() + std::ssize(blocks_));
    for (size_t i = 0; i < filtered_.size(); ++i) {
      Index& along = position[found_.PlaceOf(filtered_[i])];
      along = along * (int64_t{filtered_[i].outputs} * filtered_[i].stride) + offsets[i];
    }
    Substitution channel;
    SetJointIndex(found_.channels, at.back(), channel);
    return found_.Pixel(position, std::move(channel));
  }

  // This and the products have the blocks, then the point in the block, then a channel.
  Stage TransformedImage() const {
    Shape shape = Joined({blocks_, points_, Shape{Channels()}});
    for (const Slide& slide : direct_) {
      shape[found_.PlaceOf(slide)] = slide.Reach(found_.stage.tensor.shape[slide.axis]);
    }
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
        Index& along = pixel[found_.PlaceOf(slide)];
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
    const Stage& stage = found_.stage;
    const std::vector<Index> block = found_.BlockOfElement();
    std::vector<Index> position;
    for (const Slide& slide : filtered_) {
      position.push_back(FloorMod(stage.axes[slide.axis], slide.outputs));
    }
    const std::vector<Index> filter = {JointIndex(found_.filters)};
    Expr sum = Transformed({&MinimalFilter::Output, &MinimalFilter::points}, position,
                           [&](const std::vector<Index>& point) {
                             return Read(products, Joined({block, point, filter}));
                           });
    if (found_.on_bytes) sum = integer_filter::DivideExactly(sum, OutputScale());
    return {stage.tensor, stage.axes, ReplaceNode(stage.body, found_.sum, sum)};
  }

  Rewritten& result_;
  const Sliding found_;
  const std::vector<MinimalFilter> filters_;
  const std::vector<Slide> direct_;
  const std::vector<Slide> filtered_;  // One for each filter.
  const Shape blocks_;
  Shape points_;  // By filter.
};

// Puts the two stages in the place of their original. `found` is the convolution in the first.
void SplitIntoPhases(const Undilated& undilated, Sliding& found, Rewritten& result) {
  found.needed = undilated.needed;
  ReplaceStage(result.program, {undilated.sums, undilated.result});
  std::vector<int>& periods = result.rules[undilated.result.tensor.name].periods;
  periods = undilated.dilations;
  for (size_t axis = 0; axis < periods.size(); ++axis) {
    const auto slide = std::ranges::find(found.slides, undilated.positions[axis], &Slide::axis);
    if (slide != found.slides.end()) periods[axis] *= slide->outputs;
  }
}

std::optional<Rewritten> Winograd(const Reach& reach, const Program& workload) {
  const Program live = RemoveDeadStages(workload);
  Rewritten result{live};
  for (const Stage& stage : live.stages) {
    const std::optional<Undilated> undilated = Undilate(live, stage);
    std::optional<Sliding> found = MatchSliding(live, undilated ? undilated->sums : stage);
    if (!found || !HasTypesFor(*found, reach)) continue;
    std::vector<MinimalFilter> filters = FiltersOf(*found, reach);
    if (filters.empty()) continue;
    auto slide = found->slides.end() - std::ssize(filters);
    for (const MinimalFilter& filter : filters) (slide++)->outputs = filter.outputs();
    if (undilated) SplitIntoPhases(*undilated, *found, result);
    WinogradRewriter(result, *std::move(found), std::move(filters)).Run();
  }
  return result.derived.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

std::optional<Rewritten> Winograd2(const Program& workload) { return Winograd(kSmall, workload); }

std::optional<Rewritten> Winograd4(const Program& workload) { return Winograd(kLarge, workload); }

std::optional<Rewritten> Winograd6(const Program& workload) { return Winograd(kWide, workload); }

std::optional<Rewritten> Winograd8(const Program& workload) { return Winograd(kLong, workload); }

std::optional<Rewritten> WidenedWinograd(const Program& workload) {
  return Winograd(kExact, workload);
}

std::optional<Rewritten> WidenedWinograd4(const Program& workload) {
  return Winograd({4, 6, 6, nullptr, true}, workload);
}

}  // namespace whet
