// Convolutions. The result's axes along which the weights vary are its channels, and the others are
// positions. Source and result must both be [batch..., channels..., positions..., channels...], so
// that one description covers channels first, last and blocked.
#include <algorithm>
#include <set>

#include "compiler/backends/image.h"
#include "compiler/backends/patterns.h"

namespace whet::patterns {
namespace {

struct Convolution {
  Vars batch;
  Vars groups;    // The first of the result's channels.
  Vars channels;  // Of the result.
  Vars terms;     // The source's channels within a group.
  Image image;
  Extent source_block;
  Extent result_block;
};

bool IsKnownBlock(const Extent& block, const Extent& channels) {
  return channels.AsConstant() > 0 &&
         (block == 1 || block == 8 || block == 16 || block == channels);
}

// Leading positions become the batch, unless they can be part of an image of two dimensions.
Vars BatchOf(const Stage& stage, const Expr& read, const Vars& positions) {
  const std::vector<Index>& indices = read->indices;
  size_t end = indices.size();
  while (end > 0 && !UsesAny(indices[end - 1], positions)) --end;
  Vars batch;
  for (size_t d = 0; d + 1 < std::min(positions.size(), end); ++d) {
    const bool in_image =
        end - d <= 2 && UsesAny(indices[d + 1], positions) && positions[d + 1] == stage.axes[d + 1];
    if (in_image || positions[d] != stage.axes[d] || !IsWholeDimension(read, d, positions[d]))
      break;
    batch.push_back(positions[d]);
  }
  return batch;
}

// The dimensions around [begin, end) must count through the groups, and within one through the
// variables of the sum that are no taps, from the first channel to the last.
bool ReadSourceChannels(const Layer& layer, const Expr& read, size_t begin, size_t end,
                        Convolution& convolution) {
  std::vector<Index> indices;
  Shape shape;
  convolution.source_block = 1;
  for (size_t d = convolution.batch.size(); d < read->indices.size(); ++d) {
    if (d >= begin && d < end) continue;
    indices.push_back(read->indices[d]);
    shape.push_back(read->tensor.shape[d]);
    if (d >= end) convolution.source_block = convolution.source_block * shape.back();
  }
  const std::optional<Linear> channel = Linear::Of(Flatten(indices, shape));
  if (!channel) return false;
  Vars summed;
  for (const Var& var : layer.reduction->vars) {
    if (!Contains(convolution.image.taps, var)) summed.push_back(var);
  }
  const std::optional<Vars> terms = AsOneVariable(summed, {&*channel, 1});
  if (!terms) return false;
  convolution.terms = *terms;
  convolution.groups.clear();
  for (const Var& var : convolution.channels) {
    if (!channel->strides.contains(var)) break;
    convolution.groups.push_back(var);
  }
  Index expected = 0;
  const Vars order = Concatenated(convolution.groups, convolution.terms);
  for (const Var& var : order) expected = expected * var.extent() + var;
  return Flatten(indices, shape) == expected && ElementCount(shape) == CountOf(order) &&
         IsKnownBlock(convolution.source_block, CountOf(order));
}

std::optional<Convolution> ConvolutionOf(const Layer& layer, const Factors& factors) {
  const Vars& axes = layer.stage.axes;
  const Expr& read = factors.source.read;
  const std::set<Var> varying = FreeVars(factors.weights);
  Convolution convolution;
  Vars positions;
  for (const Var& axis : axes) {
    (varying.contains(axis) ? convolution.channels : positions).push_back(axis);
  }
  convolution.batch = BatchOf(layer.stage, read, positions);
  positions.erase(positions.begin(), positions.begin() + std::ssize(convolution.batch));
  const auto in_result = std::ranges::search(axes, positions);
  if (in_result.empty()) return std::nullopt;
  convolution.result_block = CountOf({in_result.end(), axes.end()});
  if (!IsKnownBlock(convolution.result_block, CountOf(convolution.channels))) return std::nullopt;

  size_t begin = convolution.batch.size();
  size_t end = read->indices.size();
  while (begin < end && !UsesAny(read->indices[begin], positions)) ++begin;
  while (begin < end && !UsesAny(read->indices[end - 1], positions)) --end;
  // A dimension next to those may be a window with a single output, and so without a position.
  for (size_t more = 0; more < kWhetImageRank; ++more) {
    for (size_t earlier = 0; earlier <= more; ++earlier) {
      const size_t last = end + more - earlier;
      if (begin < convolution.batch.size() + earlier || last > read->indices.size()) continue;
      const std::optional<Image> image =
          Image::Of(factors.source, begin - earlier, last, positions, layer.reduction->vars);
      if (!image || image->outputs != positions) continue;
      convolution.image = *image;
      if (ReadSourceChannels(layer, read, begin - earlier, last, convolution)) return convolution;
    }
  }
  return std::nullopt;
}

bool AddConvolutionTerms(const Program& workload, const Layer& layer,
                         const Convolution& convolution, LibraryCall& call) {
  const Linear result = View::OfResult(layer.stage).address;
  for (const Expr& term : layer.terms) {
    const bool constant = IsConstant(workload, term);
    if (const auto bias =
            constant ? View::OfConstant(workload, term, convolution.channels) : std::nullopt) {
      SetView(call, kWhetBias, *bias, convolution.batch).column_stride = 1;
      continue;
    }
    const Vars image(layer.stage.axes.begin() + std::ssize(convolution.batch),
                     layer.stage.axes.end());
    const auto addend = constant ? View::OfConstant(workload, term, image) : View::OfRead(term);
    const auto as_result = [&](const Var& var) {
      return addend->address.StrideOf(var) == result.StrideOf(var);
    };
    if (!addend || !std::ranges::all_of(image, as_result) ||
        call.operation.views[kWhetAddend].argument != 0) {
      return false;
    }
    SetView(call, kWhetAddend, *addend, convolution.batch);
  }
  return true;
}

bool AddFill(const Program& workload, const std::optional<Expr>& fill, LibraryCall& call) {
  if (!fill || IsLiteral(*fill, 0)) return true;
  if (!call.operation.integers || !FreeVars(*fill).empty()) return false;
  std::optional<View> view;
  if (IsConstant(workload, *fill)) {
    view = View::OfConstant(workload, *fill, {});
  } else if ((*fill)->op == Op::kRead) {
    view = View::OfRead(*fill);
  }
  if (view) SetView(call, kWhetFill, *view, {});
  return view.has_value();
}

std::optional<LibraryCall> MatchConvolutionOf(const Program& workload, bool integers) {
  const std::optional<Layer> layer = LayerOf(workload);
  const auto factors = layer ? FactorsOf(workload, *layer, integers) : std::nullopt;
  if (!factors || !factors->constant_weights || layer->call.operation.scale != 1) {
    return std::nullopt;
  }
  const std::optional<Convolution> convolution = ConvolutionOf(*layer, *factors);
  if (!convolution) return std::nullopt;
  const Vars& batch = convolution->batch;
  const Vars filter = Concatenated(convolution->terms, convolution->image.taps);
  const auto source = View::OfRead(factors->source.read);
  const auto weights =
      View::OfConstant(workload, factors->weights, Concatenated(convolution->channels, filter));

  LibraryCall call = layer->call;
  WhetOperation& operation = call.operation;
  operation.kind = kWhetConvolution;
  operation.integers = integers;
  operation.constant_weights = 1;
  if (!source || !weights || !SetBatch(call, batch) ||
      !AddFill(workload, factors->source.fill, call) ||
      !AddConvolutionTerms(workload, *layer, *convolution, call)) {
    return std::nullopt;
  }
  call.Set(operation.groups, CountOf(convolution->groups));
  call.Set(operation.terms, CountOf(convolution->groups) * CountOf(convolution->terms));
  call.Set(operation.columns, CountOf(convolution->channels));
  convolution->image.AddTo(call);
  // The windows account for the offset.
  const View image{source->argument, {0, source->address.strides}};
  call.Set(SetView(call, kWhetSource, image, batch).block, convolution->source_block);
  call.Set(SetView(call, kWhetResult, View::OfResult(layer->stage), batch).block,
           convolution->result_block);
  WhetView& filters = SetView(call, kWhetWeights, *weights, batch);
  filters.row_stride = 1;
  call.Set(filters.column_stride, CountOf(filter));
  return call;
}

}  // namespace

std::optional<LibraryCall> MatchConvolution(const Program& workload) {
  return MatchConvolutionOf(workload, /*integers=*/false);
}

std::optional<LibraryCall> MatchIntegerConvolution(const Program& workload) {
  return MatchConvolutionOf(workload, /*integers=*/true);
}

}  // namespace whet::patterns
