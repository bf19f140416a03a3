#include "compiler/schedule/implementations/dilation.h"

#include <algorithm>

#include "compiler/schedule/implementations/convolution.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet {
namespace {

// A cache tile has to span a block of each phase.
constexpr int64_t kLargestDilation = 128;

// The d for which the image depends on the two only through axis + d * tap, or else 0.
int DilationOf(const Expr& image, const Var& axis, const Var& tap) {
  int64_t dilation = 0;
  for (const Index& index : Unpadded(image)->indices) {
    if (index.StrideOf(axis) == 1) dilation = index.StrideOf(tap).value_or(0).constant_term();
  }
  const auto differs = [&](const Index& index) {
    const std::optional<Index> along_axis = index.StrideOf(axis);
    return !along_axis || index.StrideOf(tap) != *along_axis * dilation;
  };
  const auto has_other = [&](const Expr& e) { return std::ranges::any_of(e->indices, differs); };
  if (dilation < 1 || dilation > kLargestDilation || AnyNode(image, has_other)) return 0;
  return static_cast<int>(dilation);
}

}  // namespace

std::optional<Undilated> Undilate(const Program& program, const Stage& stage) {
  const std::optional<Convolution> found = MatchConvolution(program, stage);
  if (!found) return std::nullopt;
  const std::set<Var> in_weight = FreeVars(found->weight);
  std::vector<int> dilations(stage.axes.size(), 1);
  std::vector<Var> axes;
  std::vector<Index> source;
  std::vector<Index> needed;
  std::vector<Index> reached;  // The pixels that some output reads.
  Substitution by_phase;
  std::optional<ptrdiff_t> first;
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    const Var& axis = stage.axes[i];
    const auto tap = std::ranges::find_if(
        found->taps, [&](const Var& each) { return DilationOf(found->image, axis, each) > 1; });
    if (tap == found->taps.end() || in_weight.contains(axis)) {
      by_phase.vars[axis] = axes.emplace_back(axis.name(), axis.extent());
      source.emplace_back(axis);
      continue;
    }
    const int dilation = dilations[i] = DilationOf(found->image, axis, *tap);
    first = first.value_or(std::ssize(axes));
    const Var phase("phase", dilation);
    const Var step(axis.name(), CeilDiv(axis.extent(), dilation));
    axes.insert(axes.begin() + *first, phase);
    axes.push_back(step);
    source.insert(source.begin() + *first, FloorMod(axis, dilation));
    source.push_back(FloorDiv(axis, dilation));
    by_phase.vars[axis] = step * dilation + phase;
    if (FloorMod(axis.extent(), dilation) == 0) continue;
    needed.push_back(axis.extent() - 1 - by_phase.vars[axis]);
    reached.push_back(needed.back() + (tap->extent() - 1 - *tap) * dilation);
  }
  if (!first) return std::nullopt;

  const Expr image = Narrowed(Substitute(found->image, by_phase), reached);
  const Expr term = ReplaceNode(found->sum->operands[0], found->image, image);
  const Tensor sums{UnusedName(program, stage.tensor.name + "_phases"), found->sum->type,
                    ExtentsOf(axes)};
  Undilated result{
      {sums, axes, Substitute(WithOperands(found->sum, {term}), by_phase)},
      {stage.tensor, stage.axes, ReplaceNode(stage.body, found->sum, Read(sums, source))},
      dilations};
  result.needed = std::move(needed);
  for (ptrdiff_t i = 0; i < std::ssize(stage.axes); ++i) {
    const ptrdiff_t phases = i < *first ? 0 : std::ssize(axes) - std::ssize(stage.axes);
    result.positions.push_back(static_cast<int>(i + phases));
  }
  return result;
}

}  // namespace whet
