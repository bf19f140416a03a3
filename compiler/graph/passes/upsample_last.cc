#include "compiler/graph/passes/upsample_last.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/segments.h"
#include "compiler/schedule/sum_of_products.h"

namespace whet {
namespace {

// Each becomes a term of the layer's epilogue, which has room for so many.
constexpr int64_t kMostGatheredTaps = 9;
constexpr int64_t kMostGatheredTerms = 27;
constexpr double kLeastRepeatsUnderWindow = 8;
// With fewer, adding up the products costs about what they save.
constexpr int64_t kLeastCoarseChannels = 8;

// How many neighbours along `axis` have one value.
int64_t RepeatsAlong(const Expr& value, const Var& axis) {
  int64_t repeats = 0;
  Visit(value, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      if (!index.Uses(axis)) continue;
      const Atom* atom = index.AsAtom();
      const bool divides = atom != nullptr && atom->kind == Atom::Kind::kDiv && atom->a == axis;
      repeats = std::gcd(repeats, divides ? atom->b.AsConstant().value_or(1) : 1);
    }
  });
  return repeats > 1 && FloorMod(axis.extent(), repeats) == 0 ? repeats : 1;
}

// sum(taps, channel; image[position] * weight), where the read may be padded with 0.
struct LayerOfImage {
  Expr sum;
  Expr padded;
  Expr weight;
  Var channel;
  Var filter;
  std::vector<Var> taps;
  Stage image;
  std::vector<Index> position;
  size_t channel_axis;  // Of the image.
};

std::optional<LayerOfImage> MatchLayerOfImage(const Stage& stage, const StagesByName& stages,
                                              const NameSet& constants) {
  const StageInfo info = AnalyzeStage(stage, constants);
  if (info.role != StageInfo::Role::kWeighted || info.depth.size() != 1 ||
      info.channels.size() != 1 || (*info.weights)->op != Op::kRead ||
      (*info.weights)->type != Type::kF32 || !info.depth[0].extent().is_constant() ||
      CountOf(info.window).AsConstant().value_or(kMostGatheredTaps + 1) > kMostGatheredTaps) {
    return std::nullopt;
  }
  const std::vector<Expr>& factors = (*info.reduction)->operands[0]->operands;
  const Expr& padded = factors[factors[0].get() == info.weights->get() ? 1 : 0];
  const Expr& read = Unpadded(padded);
  const Var& channel = info.depth[0];
  const Var& filter = info.channels[0];
  std::set<Var> of_weight(info.window.begin(), info.window.end());
  of_weight.insert({channel, filter});
  if (read->op != Op::kRead || FreeVars(padded).contains(filter) ||
      FreeVars(*info.weights) != of_weight) {
    return std::nullopt;
  }
  LayerOfImage layer{*info.reduction, padded, *info.weights, channel, filter, info.window, stage};
  if (padded->op == Op::kWhen &&
      (!IsLiteral(padded->operands[1], 0) || VarsOf(padded->indices).contains(channel))) {
    return std::nullopt;
  }
  if (info.window.empty() && CountIrregularReads(read) > 0 && padded->op == Op::kRead) {
    // The layer has absorbed the view.
    std::ranges::replace(layer.image.axes, filter, channel);
    layer.image.body = read;
    layer.position.assign(layer.image.axes.begin(), layer.image.axes.end());
  } else if (const auto image = stages.find(read->tensor.name); image != stages.end()) {
    layer.image = *image->second;
    layer.position = read->indices;
  } else {
    return std::nullopt;
  }
  const auto uses_channel = [&](const Index& index) { return index.Uses(channel); };
  const auto place = std::ranges::find(layer.position, Index(channel));
  layer.channel_axis = place - layer.position.begin();
  if (place == layer.position.end() || std::ranges::count_if(layer.position, uses_channel) > 1 ||
      layer.image.axes[layer.channel_axis].extent() != channel.extent()) {
    return std::nullopt;
  }
  return layer;
}

class UpsampledLayer {
 public:
  UpsampledLayer(const Stage& stage, LayerOfImage layer, FreshNames& names)
      : stage_(stage), layer_(std::move(layer)), names_(names) {}

  // The stages that replace the layer, or none.
  std::vector<Stage> Rewritten() {
    std::vector<Segment> fine;
    std::vector<Expr> terms;
    for (const Segment& segment : Segments(layer_.image, static_cast<int>(layer_.channel_axis))) {
      if (IsWorthMoving(segment) && std::ssize(terms) < kMostGatheredTerms / TapCount()) {
        terms.push_back(GatherProducts(segment));
      } else {
        fine.push_back(segment);
      }
    }
    if (terms.empty()) return {};
    if (!fine.empty()) terms.insert(terms.begin(), SumOver(fine));
    const Expr total = std::accumulate(terms.begin() + 1, terms.end(), terms[0]);
    stages_.push_back({stage_.tensor, stage_.axes, ReplaceNode(stage_.body, layer_.sum, total)});
    return std::move(stages_);
  }

 private:
  int64_t TapCount() const { return CountOf(layer_.taps).constant_term(); }
  const Var& ImageChannel() const { return layer_.image.axes[layer_.channel_axis]; }

  Tensor Add(const std::vector<Var>& axes, const Expr& body) {
    return stages_.emplace_back(StageOver(names_.Next(stage_.tensor.name), axes, body)).tensor;
  }

  Expr Padded(const Expr& read) const {
    if (layer_.padded->op != Op::kWhen) return read;
    return When(layer_.padded->indices, read, layer_.padded->operands[1]);
  }

  bool IsWorthMoving(const Segment& segment) const {
    if (segment.value->op != Op::kRead || segment.end - segment.begin < kLeastCoarseChannels) {
      return false;
    }
    Shape coarse;
    for (const Var& axis : layer_.image.axes) {
      if (axis == ImageChannel()) continue;
      coarse.push_back(FloorDiv(axis.extent(), RepeatsAlong(segment.value, axis)));
    }
    const double pixels =
        NominalCount(stage_.tensor.shape) / NominalCount({layer_.filter.extent()});
    const auto repeats = [&](const Var& axis) { return RepeatsAlong(segment.value, axis) > 1; };
    return std::ranges::any_of(layer_.image.axes, repeats) &&
           pixels >= (layer_.taps.empty() ? 2 : kLeastRepeatsUnderWindow) * NominalCount(coarse);
  }

  // Adds the dense layer on the segment's coarse pixels, and gives the sum over a window of it.
  Expr GatherProducts(const Segment& segment) {
    const Extent& filters = layer_.filter.extent();
    const Var channel("k", segment.end - segment.begin);
    const Var column("n", filters * TapCount());
    const Shape window = ExtentsOf(layer_.taps);
    Substitution weight{
        {{layer_.channel, channel + segment.begin}, {layer_.filter, FloorMod(column, filters)}}};
    SetTap(FloorDiv(column, filters), weight);
    const Tensor weights = Add({column, channel}, Substitute(layer_.weight, weight));

    std::vector<Var> axes;
    Substitution pixel;
    std::vector<Index> position = layer_.position;
    for (const Var& axis : layer_.image.axes) {
      const int64_t repeats = RepeatsAlong(segment.value, axis);
      position[axes.size()] = FloorDiv(position[axes.size()], repeats);
      pixel.vars[axis] = axes.emplace_back(axis.name(), FloorDiv(axis.extent(), repeats)) * repeats;
    }
    axes[layer_.channel_axis] = column;
    pixel.vars[ImageChannel()] = channel + segment.begin;
    const Expr term = Substitute(segment.value, pixel) * Read(weights, {column, channel});
    const Tensor products = Add(axes, Reduce(Op::kSum, {channel}, term));

    const std::vector<Index> taps(layer_.taps.begin(), layer_.taps.end());
    position[layer_.channel_axis] = Flatten(taps, window) * filters + layer_.filter;
    // Summed along one axis at a time, so that neighbouring outputs share partial sums.
    Expr sum = Padded(Read(products, position));
    for (const Var& tap : std::views::reverse(layer_.taps)) {
      const Expr each = sum;
      sum = Substitute(each, {{{tap, 0}}});
      for (int64_t i = 1; i < tap.extent().constant_term(); ++i) {
        sum = sum + Substitute(each, {{{tap, i}}});
      }
    }
    return sum;
  }

  void SetTap(const Index& tap, Substitution& substitution) const {
    const std::vector<Index> digits = Unflatten(tap, ExtentsOf(layer_.taps));
    for (size_t i = 0; i < digits.size(); ++i) substitution.vars[layer_.taps[i]] = digits[i];
  }

  // The layer's sum over the channels of `segments` alone.
  Expr SumOver(const std::vector<Segment>& segments) {
    int64_t end = 0;
    for (const Segment& segment : segments) end += segment.end - segment.begin;
    const Var channel("k", end);
    std::optional<Expr> pixel;
    std::optional<Expr> weight;
    for (const Segment& segment : std::views::reverse(segments)) {
      const Index source = channel + (segment.end - end);
      const auto prepend = [&](std::optional<Expr>& rest, const Expr& value, const Var& var) {
        const Expr moved = Substitute(value, {{{var, source}}});
        rest = rest ? When({end - 1 - channel}, moved, *rest) : moved;
      };
      prepend(pixel, segment.value, ImageChannel());
      prepend(weight, layer_.weight, layer_.channel);
      end -= segment.end - segment.begin;
    }
    std::vector<Var> axes = {layer_.filter, channel};
    axes.insert(axes.end(), layer_.taps.begin(), layer_.taps.end());
    const Expr weights = Read(Add(axes, *weight), {axes.begin(), axes.end()});

    axes = layer_.image.axes;
    axes[layer_.channel_axis] = channel;
    std::vector<Index> position = layer_.position;
    position[layer_.channel_axis] = channel;
    const Stage image{{}, axes, *pixel};
    const bool is_view = image.body->op == Op::kRead && CountIrregularReads(image.body) == 0;
    const Expr read = is_view ? ElementAt(image, position) : Read(Add(axes, *pixel), position);
    std::vector<Var> terms = layer_.sum->vars;
    std::ranges::replace(terms, layer_.channel, channel);
    return Reduce(Op::kSum, terms, Padded(read) * weights);
  }

  const Stage& stage_;
  const LayerOfImage layer_;
  FreshNames& names_;
  std::vector<Stage> stages_;
};

}  // namespace

Program UpsampleLast(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const std::vector<bool> small = SmallStages(program);
  FreshNames names(program);
  StagesByName upsampling;
  std::vector<Stage> stages;
  for (size_t i = 0; i < program.stages.size(); ++i) {
    const Stage& stage = program.stages[i];
    std::vector<Stage> rewritten;
    if (small[i] && !constants.contains(stage.tensor.name)) {
      if (std::optional<LayerOfImage> layer = MatchLayerOfImage(stage, upsampling, constants)) {
        rewritten = UpsampledLayer(stage, *std::move(layer), names).Rewritten();
      }
      if (!ReductionOf(stage.body) && CountIrregularReads(stage.body) > 0) {
        upsampling.emplace(stage.tensor.name, &stage);
      }
    }
    const auto verifiable = [&](const Stage& each) { return IsVerifiable(each, ranges); };
    if (rewritten.empty() || !std::ranges::all_of(rewritten, verifiable)) rewritten = {stage};
    std::ranges::move(rewritten, std::back_inserter(stages));
  }
  program.stages = std::move(stages);
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
