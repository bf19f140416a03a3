#include "compiler/graph/passes/split_loops.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

constexpr int kMaxSplits = 6;

struct LoopCut {
  Var var;
  Extent outer;
  Extent inner;
};

// a / b, if that is whole and more than 1.
std::optional<Extent> ProperQuotient(const Extent& a, const Extent& b) {
  if (b.is_constant() && b.constant_term() <= 0) return std::nullopt;
  Extent quotient = FloorDiv(a, b);
  if (quotient * b != a || quotient == 1) return std::nullopt;
  return quotient;
}

std::optional<LoopCut> FindCut(const Index& index, const std::vector<Var>& loops) {
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (!atom->is_division()) continue;
      if (auto nested = FindCut(atom->a, loops)) return nested;
      if (!VarsOf({atom->b}).empty()) continue;
      for (const Var& var : loops) {
        const std::optional<Index> stride = atom->a.StrideOf(var);
        if (!stride || !VarsOf({*stride}).empty()) continue;
        const std::optional<Extent> inner = ProperQuotient(atom->b, *stride);
        if (!inner) continue;
        if (auto outer = ProperQuotient(var.extent(), *inner)) return LoopCut{var, *outer, *inner};
      }
    }
  }
  return std::nullopt;
}

// Calls `found` for each index in which the overlapping windows of a regular convolution slide.
void ForEachSlide(const Stage& stage,
                  const std::function<void(const Expr& read, size_t d, const Var& axis)>& found) {
  const std::optional<Expr> sum = ReductionOf(stage.body);
  if (!sum || !IsSumOfProducts(*sum) || CountIrregularReads(*sum) > 0) return;
  for (const Expr& read : Reads(*sum)) {
    for (size_t d = 0; d < read->indices.size(); ++d) {
      const auto slope = [&](const Var& var) {
        return read->indices[d].StrideOf(var).value_or(0).AsConstant().value_or(0);
      };
      for (const Var& axis : stage.axes) {
        const auto overlaps = [&](const Var& tap) {
          return slope(axis) > 0 && slope(tap) == 1 &&
                 tap.extent().AsConstant().value_or(0) > slope(axis);
        };
        if (std::ranges::any_of((*sum)->vars, overlaps)) found(read, d, axis);
      }
    }
  }
}

std::optional<LoopCut> FindCut(const Stage& stage, const std::set<Var>& whole) {
  std::vector<Var> loops = stage.axes;
  std::erase_if(loops, [&](const Var& axis) { return whole.contains(axis); });
  if (const auto reduction = ReductionOf(stage.body)) {
    loops.insert(loops.end(), (*reduction)->vars.begin(), (*reduction)->vars.end());
  }
  for (const Expr& read : Reads(stage.body)) {
    for (const Index& index : read->indices) {
      if (auto cut = FindCut(index, loops)) return cut;
    }
  }
  return std::nullopt;
}

// Records that the axis at `position`, counted over all parts, was cut.
void RecordCut(const LoopCut& cut, size_t position, std::vector<Shape>& parts) {
  for (Shape& part : parts) {
    if (position < part.size()) {
      part[position] = cut.inner;
      part.insert(part.begin() + static_cast<ptrdiff_t>(position), cut.outer);
      return;
    }
    position -= part.size();
  }
}

// The axes in `whole` are not split.
SplitStage SplitOtherLoops(const Stage& stage, std::set<Var> whole) {
  ForEachSlide(stage, [&](const Expr&, size_t, const Var& axis) { whole.insert(axis); });
  SplitStage current{stage};
  for (const Extent& extent : stage.tensor.shape) current.parts.push_back({extent});
  SplitStage best = current;
  int fewest = CountIrregularReads(stage.body);
  for (int splits = 0; splits < kMaxSplits && fewest > 0; ++splits) {
    const std::optional<LoopCut> cut = FindCut(current.stage, whole);
    if (!cut) break;
    const std::vector<Var>& axes = current.stage.axes;
    RecordCut(*cut, std::ranges::find(axes, cut->var) - axes.begin(), current.parts);
    const Var outer(cut->var.name(), cut->outer);
    const Var inner(cut->var.name(), cut->inner);
    LoopChange change;
    change.Replace(cut->var, {outer, inner}, outer * cut->inner + inner);
    current.stage = ChangeLoops(current.stage, change);
    if (const int left = CountIrregularReads(current.stage.body); left < fewest) {
      fewest = left;
      best = current;
    }
  }
  return best;
}

}  // namespace

SplitStage SplitLoops(const Stage& stage) { return SplitOtherLoops(stage, {}); }

Program SplitLoops(const Program& program) {
  std::set<Var> under_windows;
  for (const Stage& stage : program.stages) {
    ForEachSlide(stage, [&](const Expr& read, size_t d, const Var&) {
      const Stage* image = program.FindStage(read->tensor.name);
      if (image != nullptr) under_windows.insert(image->axes[d]);
    });
  }
  Program result = program;
  absl::flat_hash_map<std::string, SplitStage> splits;
  for (Stage& stage : result.stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
      const auto found = splits.find(read->tensor.name);
      if (found == splits.end()) return read;
      std::vector<Index> indices;
      for (size_t d = 0; d < read->indices.size(); ++d) {
        for (Index& index : Unflatten(read->indices[d], found->second.parts[d])) {
          indices.push_back(std::move(index));
        }
      }
      return Read(found->second.stage.tensor, std::move(indices));
    });
    SplitStage split = SplitOtherLoops(stage, under_windows);
    const bool reshaped = split.stage.axes.size() != stage.axes.size();
    stage = split.stage;
    if (reshaped) splits.emplace(stage.tensor.name, std::move(split));
  }
  return CountIrregularReads(result) < CountIrregularReads(program) ? result : program;
}

}  // namespace whet
