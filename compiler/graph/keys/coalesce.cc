#include "compiler/graph/keys/coalesce.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

// The border between a tensor's dimension and the next.
using Seam = std::pair<std::string, size_t>;

Expr ReadAcrossSeams(const Expr& read, const std::set<Seam>& seams) {
  Tensor tensor{read->tensor.name, read->tensor.type};
  std::vector<Index> indices;
  for (size_t d = 0; d < read->indices.size(); ++d) {
    const Extent& extent = read->tensor.shape[d];
    if (d > 0 && seams.contains({tensor.name, d - 1})) {
      indices.back() =
          Flatten(std::vector{indices.back(), read->indices[d]}, {tensor.shape.back(), extent});
      tensor.shape.back() = tensor.shape.back() * extent;
    } else {
      indices.push_back(read->indices[d]);
      tensor.shape.push_back(extent);
    }
  }
  return Read(std::move(tensor), std::move(indices));
}

// Merges dimensions in operands and reads. The stages' own axes are left to the caller.
void CloseSeams(Program& program, const std::set<Seam>& seams) {
  for (Operand& operand : program.operands) {
    const std::vector<Index> origin(operand.tensor.shape.size());
    operand.tensor = ReadAcrossSeams(Read(operand.tensor, origin), seams)->tensor;
  }
  for (Stage& stage : program.stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& r) { return ReadAcrossSeams(r, seams); });
  }
}

int DivisionCount(const Index& index) {
  int count = 0;
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (IsIrregular(Index(atom))) count += 1 + DivisionCount(atom->a);
    }
  }
  return count;
}

std::optional<Seam> FindUnflattenedSeam(const Program& program) {
  NameSet operands;
  for (const Operand& operand : program.operands) operands.insert(operand.tensor.name);
  for (const Stage& stage : program.stages) {
    for (const Expr& read : Reads(stage.body)) {
      const std::vector<Index>& at = read->indices;
      const Shape& shape = read->tensor.shape;
      for (size_t d = 0; d + 1 < at.size() && operands.contains(read->tensor.name); ++d) {
        const int apart = DivisionCount(at[d]) + DivisionCount(at[d + 1]);
        if (apart > 0 && VarsOf({at[d]}) == VarsOf({at[d + 1]}) &&
            DivisionCount(Flatten(std::span(at).subspan(d, 2), {shape[d], shape[d + 1]})) < apart) {
          return Seam{read->tensor.name, d};
        }
      }
    }
  }
  return std::nullopt;
}

bool MoveTogether(const Index& index, const Var& outer, const Var& inner) {
  const std::optional<Index> long_stride = index.StrideOf(outer);
  const std::optional<Index> short_stride = index.StrideOf(inner);
  return long_stride && short_stride && *long_stride == *short_stride * inner.extent();
}

// Whether `read` steps along dimension d with `outer`, and through all of the next with `inner`.
bool Straddles(const Expr& read, size_t d, const Var& outer, const Var& inner) {
  return d + 1 < read->indices.size() && read->indices[d + 1] == inner &&
         read->tensor.shape[d + 1] == inner.extent() &&
         MoveTogether(read->indices[d] * inner.extent() + inner, outer, inner);
}

// A pair of loops can merge only if the seams that it straddles close, and a seam can close only if
// every read straddles it with such a pair. Starts with all of both, and prunes to a fixed point.
class Coalescer {
 public:
  explicit Coalescer(const Program& program) : program_(program) {
    for (const Operand& operand : program.operands) AddSeams(operand.tensor);
    for (const Stage& stage : program.stages) {
      AddSeams(stage.tensor);
      pairs_.emplace_back();
      AddPairs(stage.axes);
      if (const auto reduction = ReductionOf(stage.body)) AddPairs((*reduction)->vars);
    }
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t i = 0; i < pairs_.size(); ++i) changed |= Prune(program.stages[i], pairs_[i]);
    }
  }

  bool merges_any() const {
    return std::ranges::any_of(pairs_, [](const Pairs& pairs) { return !pairs.empty(); });
  }

  Program Merged() const {
    Program merged = program_;
    CloseSeams(merged, seams_);
    for (size_t i = 0; i < pairs_.size(); ++i) {
      Stage& stage = merged.stages[i];
      LoopChange change;
      MergeRuns(stage.axes, pairs_[i], change);
      if (const auto reduction = ReductionOf(stage.body)) {
        MergeRuns((*reduction)->vars, pairs_[i], change);
      }
      stage = ChangeLoops(stage, change);
    }
    return merged;
  }

 private:
  using Pairs = std::map<Var, Var>;  // From the outer loop to the inner.

  void AddSeams(const Tensor& tensor) {
    for (size_t d = 0; d + 1 < tensor.shape.size(); ++d) seams_.emplace(tensor.name, d);
  }

  void AddPairs(const std::vector<Var>& loops) {
    for (size_t i = 0; i + 1 < loops.size(); ++i) pairs_.back().emplace(loops[i], loops[i + 1]);
  }

  bool Allows(const Expr& node, const Var& outer, const Var& inner) const {
    for (size_t d = 0; d < node->indices.size(); ++d) {
      if (node->op == Op::kRead && Straddles(node, d, outer, inner) &&
          seams_.contains({node->tensor.name, d})) {
        ++d;
      } else if (!MoveTogether(node->indices[d], outer, inner)) {
        return false;
      }
    }
    return true;
  }

  bool Prune(const Stage& stage, Pairs& pairs) {
    const size_t before = seams_.size() + pairs.size();
    Visit(stage.body, [&](const Expr& node) {
      std::erase_if(pairs, [&](const auto& p) { return !Allows(node, p.first, p.second); });
      for (size_t d = 0; node->op == Op::kRead && d + 1 < node->indices.size(); ++d) {
        const auto straddles = [&](const auto& p) { return Straddles(node, d, p.first, p.second); };
        if (std::ranges::none_of(pairs, straddles)) seams_.erase({node->tensor.name, d});
      }
    });
    for (size_t d = 0; d + 1 < stage.axes.size(); ++d) {
      const Seam seam{stage.tensor.name, d};
      if (pairs.contains(stage.axes[d]) && seams_.contains(seam)) continue;
      pairs.erase(stage.axes[d]);
      seams_.erase(seam);
    }
    return seams_.size() + pairs.size() < before;
  }

  // Every index depends on a run only through its flat position, so the innermost loop can stand
  // for the whole run while the others stay at 0.
  static void MergeRuns(const std::vector<Var>& loops, const Pairs& pairs, LoopChange& change) {
    Extent outer_extent = 1;
    bool in_run = false;
    for (const Var& var : loops) {
      if (pairs.contains(var)) {
        change.Replace(var, {}, 0);
        outer_extent = outer_extent * var.extent();
        in_run = true;
      } else if (in_run) {
        const Var whole(var.name(), outer_extent * var.extent());
        change.Replace(var, {whole}, whole);
        outer_extent = 1;
        in_run = false;
      }
    }
  }

  const Program& program_;
  std::set<Seam> seams_;
  std::vector<Pairs> pairs_;  // By stage.
};

}  // namespace

Program DropUnitDimensions(Program program) {
  for (Operand& operand : program.operands) std::erase(operand.tensor.shape, 1);
  for (Stage& stage : program.stages) {
    stage.body = ReplaceReads(stage.body, [](const Expr& read) {
      std::vector<Index> indices;
      for (size_t d = 0; d < read->indices.size(); ++d) {
        if (read->tensor.shape[d] != 1) indices.push_back(read->indices[d]);
      }
      Tensor tensor = read->tensor;
      std::erase(tensor.shape, 1);
      return Read(std::move(tensor), std::move(indices));
    });
    LoopChange change;
    for (const Var& axis : stage.axes) {
      if (IsUnit(axis)) change.Replace(axis, {}, 0);
    }
    stage = ChangeLoops(stage, change);
  }
  return program;
}

Program FlattenOperands(Program program) {
  while (const std::optional<Seam> seam = FindUnflattenedSeam(program))
    CloseSeams(program, {*seam});
  return program;
}

Program CoalesceLoops(Program program) {
  while (true) {
    const Coalescer coalescer(program);
    if (!coalescer.merges_any()) return program;
    program = coalescer.Merged();
  }
}

}  // namespace whet
