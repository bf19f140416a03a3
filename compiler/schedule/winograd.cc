// Winograd's minimal filtering for 3x3 convolutions of stride 1 with constant f32 weights (Lavin
// and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
//
// An m x m block of outputs takes (m + 2)^2 multiplications per pair of channels, not 9 m^2: 2.25
// times fewer for m = 2, and 4 times for m = 4. The price is two transforms, more rounding error,
// and weights 1.8 or 4 times as large. So it stops paying on small images with many channels, where
// fetching the weights takes longer than using them.
#include <algorithm>
#include <array>
#include <functional>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/convolution.h"
#include "compiler/schedule/implementation.h"

namespace whet {
namespace {

using Line = std::vector<Expr>;

// One dimension of the three transforms.
struct Transforms {
  int outputs;
  Line (*input)(const Line&);
  Line (*weights)(const Line&);
  Line (*output)(const Line&);
};

Expr Times(double factor, const Expr& x) { return x * Literal(Type::kF32, factor); }

// Interpolation at 0, 1, -1 and infinity.
constexpr Transforms kTwoOutputs = {
    2, [](const Line& d) { return Line{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; },
    [](const Line& g) {
      const Expr even = g[0] + g[2];
      return Line{g[0], Times(0.5, even + g[1]), Times(0.5, even - g[1]), g[2]};
    },
    [](const Line& m) { return Line{m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }};

// Interpolation at 0, 1, -1, 2, -2 and infinity.
constexpr Transforms kFourOutputs = {4,
                                     [](const Line& d) {
                                       const Expr even1 = d[4] - Times(4, d[2]);
                                       const Expr odd1 = d[3] - Times(4, d[1]);
                                       const Expr even2 = d[4] - d[2];
                                       const Expr odd2 = d[3] - d[1];
                                       return Line{Times(4, d[0] - d[2]) + even2,
                                                   even1 + odd1,
                                                   even1 - odd1,
                                                   Times(2, odd2) + even2,
                                                   Times(-2, odd2) + even2,
                                                   Times(-4, odd2) + (d[5] - d[3])};
                                     },
                                     [](const Line& g) {
                                       const Expr even1 = g[0] + g[2];
                                       const Expr even2 = g[0] + Times(4, g[2]);
                                       return Line{Times(0.25, g[0]),
                                                   Times(-1.0 / 6, even1 + g[1]),
                                                   Times(-1.0 / 6, even1 - g[1]),
                                                   Times(1.0 / 24, even2 + Times(2, g[1])),
                                                   Times(1.0 / 24, even2 - Times(2, g[1])),
                                                   g[2]};
                                     },
                                     [](const Line& m) {
                                       const Expr even1 = m[1] + m[2];
                                       const Expr odd1 = m[1] - m[2];
                                       const Expr even2 = m[3] + m[4];
                                       const Expr odd2 = m[3] - m[4];
                                       return Line{m[0] + even1 + even2, Times(2, odd2) + odd1,
                                                   Times(4, even2) + even1,
                                                   Times(8, odd2) + odd1 + m[5]};
                                     }};

// line[position]. The choice costs nothing once the position is unrolled.
Expr Pick(const Line& line, const Index& position) {
  Expr value = line.back();
  for (int i = static_cast<int>(line.size()) - 2; i >= 0; --i) {
    value = When({i - position}, line[i], value);
  }
  return value;
}

// Element (row, column) of a square of values after `transform` along both of its dimensions.
Expr TransformSquare(Line (*transform)(const Line&), int size, const Index& row,
                     const Index& column, const std::function<Expr(int, int)>& square) {
  Line across;
  for (int j = 0; j < size; ++j) {
    Line down;
    for (int i = 0; i < size; ++i) down.push_back(square(i, j));
    across.push_back(Pick(transform(down), row));
  }
  return Pick(transform(across), column);
}

// A convolution with two taps, of which taps[i] slides along stage axis `slides[i]`.
struct ThreeByThree : Convolution {
  std::array<int, 2> slides = {-1, -1};
  std::vector<Var> filters;  // The axes that the weights depend on: two, with blocked channels.
};

// Whether `expr` depends on `a` and `b` only through their sum.
bool DependsOnSum(const Expr& expr, const Var& a, const Var& b) {
  bool holds = true;
  Visit(expr, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      holds = holds && index.StrideOf(a) && index.StrideOf(a) == index.StrideOf(b);
    }
  });
  return holds;
}

std::optional<ThreeByThree> MatchThreeByThree(const Program& program, const Stage& stage) {
  const std::optional<Convolution> convolution = MatchConvolution(program, stage);
  if (!convolution) return std::nullopt;
  ThreeByThree found{*convolution};
  const auto is_float = [](const Expr& expr) { return expr->type == Type::kF32; };
  if (!is_float(found.sum) || !is_float(found.image) || !is_float(found.weight) ||
      found.channels.empty() || found.taps.size() != 2 || found.taps[0].extent() != 3 ||
      found.taps[1].extent() != 3) {
    return std::nullopt;
  }
  const std::set<Var> in_image = FreeVars(found.image);
  const std::set<Var> in_weight = FreeVars(found.weight);
  for (int axis = 0; axis < static_cast<int>(stage.axes.size()); ++axis) {
    const Var& var = stage.axes[axis];
    if (in_weight.contains(var)) {
      if (in_image.contains(var)) return std::nullopt;
      found.filters.push_back(var);
    }
    for (int i = 0; i < 2; ++i) {
      if (in_image.contains(var) && DependsOnSum(found.image, var, found.taps[i]))
        found.slides[i] = axis;
    }
  }
  const bool whole = !found.filters.empty() && found.slides[0] >= 0 && found.slides[1] >= 0 &&
                     found.slides[0] != found.slides[1];
  return whole ? std::optional(found) : std::nullopt;
}

// Replaces one convolution by its transforms and a batch of matrix products.
class WinogradRewriter {
 public:
  WinogradRewriter(const Transforms& transforms, Rewritten& result, Stage stage, ThreeByThree found)
      : transforms_(transforms),
        points_(transforms.outputs + 2),
        result_(result),
        stage_(std::move(stage)),
        found_(std::move(found)) {
    for (int axis = 0; axis < static_cast<int>(stage_.axes.size()); ++axis) {
      if (std::ranges::count(found_.filters, stage_.axes[axis]) > 0) continue;
      block_axes_.push_back(axis);
      const Extent& extent = stage_.tensor.shape[axis];
      blocks_.push_back(Slides(axis) ? CeilDiv(extent, transforms_.outputs) : extent);
    }
  }

  void Run() {
    const Tensor weights = AddWeights();
    const Stage image = TransformedImage();
    const Stage products = Products(image.tensor, weights);
    const Stage output = Output(products.tensor);

    std::vector<int>& image_tile = result_.rules[image.tensor.name].pinned;
    image_tile.assign(blocks_.size(), 1);
    image_tile.insert(image_tile.end(), {points_, points_, 0});
    for (int axis = 0; axis < static_cast<int>(stage_.axes.size()); ++axis) {
      result_.rules[output.tensor.name].pinned.push_back(Slides(axis) ? transforms_.outputs : 0);
    }

    ReplaceStage(result_.program, {image, products, output});
  }

 private:
  bool Slides(int axis) const { return std::ranges::count(found_.slides, axis) > 0; }
  Extent Channels() const { return JointExtent(found_.channels); }
  Extent Filters() const { return JointExtent(found_.filters); }

  std::string Name(const std::string& suffix) const {
    return UnusedName(result_.program, stage_.tensor.name + suffix);
  }

  // Blocks, then the point in the block, then a channel.
  Shape BlockShape(const Extent& channels) const {
    Shape shape = blocks_;
    shape.insert(shape.end(), {points_, points_, channels});
    return shape;
  }

  // Filters go last before the transform, so that only a copy of the small tensor has to gather.
  Tensor AddWeights() {
    const Stage taps = MakeStage(Name("_taps"), {3, 3, Channels(), Filters()}, [&](const auto& at) {
      Substitution position{{{found_.taps[0], at[0]}, {found_.taps[1], at[1]}}};
      SetJointIndex(found_.channels, at[2], position);
      SetJointIndex(found_.filters, at[3], position);
      return Substitute(found_.weight, position);
    });
    const Stage weights =
        MakeStage(Name("_weights"), {points_, points_, Channels(), Filters()}, [&](const auto& at) {
          return TransformSquare(transforms_.weights, 3, at[0], at[1], [&](int i, int j) {
            return Read(taps.tensor, {i, j, at[2], at[3]});
          });
        });
    result_.derived[weights.tensor.name] = {
        {*result_.program.FindOperand(found_.weight->tensor.name)},
        {taps, weights},
        {weights.tensor.name}};
    result_.program.operands.push_back({weights.tensor, true});
    return weights.tensor;
  }

  // The image at (i, j) of a block, and 0 past the last position that some output needs.
  Expr Pixel(const std::vector<Index>& at, const std::array<int, 2>& offset) const {
    Substitution position;
    for (size_t b = 0; b < block_axes_.size(); ++b)
      position.vars[stage_.axes[block_axes_[b]]] = at[b];
    SetJointIndex(found_.channels, at.back(), position);
    std::vector<Index> inside;
    for (int i = 0; i < 2; ++i) {
      const Var& axis = stage_.axes[found_.slides[i]];
      Index& along = position.vars[axis];
      along = along * transforms_.outputs + offset[i];
      position.vars[found_.taps[i]] = 0;
      inside.push_back(axis.extent() + 1 - along);
    }
    const Expr zero = Literal(Type::kF32, 0);
    const Expr pixel = Substitute(found_.image, position);
    if (pixel->op != Op::kWhen || !IsLiteral(pixel->operands[1], 0))
      return When(inside, pixel, zero);
    // One guard is cheaper than two, and padding mostly implies the new conditions.
    std::erase_if(inside, [&](const Index& condition) {
      return std::ranges::any_of(pixel->indices, [&](const Index& padding) {
        return (condition - padding).AsConstant().value_or(-1) >= 0;
      });
    });
    inside.insert(inside.end(), pixel->indices.begin(), pixel->indices.end());
    return When(inside, pixel->operands[0], zero);
  }

  Stage TransformedImage() const {
    return MakeStage(Name("_image"), BlockShape(Channels()), [&](const auto& at) {
      return TransformSquare(transforms_.input, points_, at[blocks_.size()], at[blocks_.size() + 1],
                             [&](int i, int j) { return Pixel(at, {i, j}); });
    });
  }

  Stage Products(const Tensor& image, const Tensor& weights) const {
    return MakeStage(Name("_products"), BlockShape(Filters()), [&](const auto& at) {
      const Var channel("k", Channels());
      std::vector<Index> pixel = at;
      pixel.back() = channel;
      const size_t point = blocks_.size();
      return Reduce(
          Op::kSum, {channel},
          Read(image, pixel) * Read(weights, {at[point], at[point + 1], channel, at.back()}));
    });
  }

  Stage Output(const Tensor& products) const {
    const int outputs = transforms_.outputs;
    const auto product = [&](int i, int j) {
      std::vector<Index> at;
      for (const int axis : block_axes_) {
        at.push_back(Slides(axis) ? FloorDiv(stage_.axes[axis], outputs) : stage_.axes[axis]);
      }
      at.insert(at.end(), {i, j, JointIndex(found_.filters)});
      return Read(products, at);
    };
    const Expr sum = TransformSquare(transforms_.output, points_,
                                     FloorMod(stage_.axes[found_.slides[0]], outputs),
                                     FloorMod(stage_.axes[found_.slides[1]], outputs), product);
    return {stage_.tensor, stage_.axes, ReplaceNode(stage_.body, found_.sum, sum)};
  }

  const Transforms& transforms_;
  const int points_;
  Rewritten& result_;
  const Stage stage_;
  const ThreeByThree found_;
  std::vector<int> block_axes_;  // All of the stage's but the filters'.
  Shape blocks_;                 // How many blocks lie along each of those.
};

std::optional<Rewritten> Winograd(const Transforms& transforms, const Program& workload) {
  const Program live = RemoveDeadStages(workload);
  Rewritten result{live};
  for (const Stage& stage : live.stages) {
    if (const std::optional<ThreeByThree> found = MatchThreeByThree(live, stage)) {
      WinogradRewriter(transforms, result, stage, *found).Run();
    }
  }
  return result.derived.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

std::optional<Rewritten> Winograd2(const Program& workload) {
  return Winograd(kTwoOutputs, workload);
}

std::optional<Rewritten> Winograd4(const Program& workload) {
  return Winograd(kFourOutputs, workload);
}

}  // namespace whet
