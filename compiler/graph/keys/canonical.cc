#include "compiler/graph/keys/canonical.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"
#include "compiler/graph/keys/coalesce.h"
#include "compiler/graph/keys/plain_extents.h"
#include "compiler/graph/passes/split_loops.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

// In a + b and a * b the reduction comes first, then activations, constants and literals.
Expr OrderTerms(const Expr& expr, const NameSet& constants) {
  absl::flat_hash_map<const ExprNode*, int> ranks;
  return Rewrite(expr, [&](Expr node) {
    int rank = IsReduction(node->op) ? 3 : 0;
    if (node->op == Op::kRead) rank = constants.contains(node->tensor.name) ? 1 : 2;
    for (const Expr& operand : node->operands) rank = std::max(rank, ranks.at(operand.get()));
    const std::vector<Expr> terms = node->operands;
    if ((node->op == Op::kAdd || node->op == Op::kMul) &&
        ranks.at(terms[0].get()) < ranks.at(terms[1].get())) {
      node = WithOperands(node, {terms[1], terms[0]});
    }
    ranks[node.get()] = rank;
    return node;
  });
}

// Has a reduction walk through its first tensor in the order of memory. A convolution keeps the
// order that it was written in.
Expr OrderReduction(const Stage& stage, const NameSet& constants) {
  const StageInfo info = AnalyzeStage(stage, constants);
  if (info.is_contraction() && !info.window.empty()) return stage.body;
  return Rewrite(stage.body, [](const Expr& node) {
    const std::vector<Expr> reads = IsReduction(node->op) ? Reads(node) : std::vector<Expr>{};
    if (reads.empty()) return node;
    const std::vector<Index>& at = reads[0]->indices;
    std::vector<Var> vars = node->vars;
    std::ranges::stable_sort(vars, {}, [&](const Var& var) {
      const auto index = std::ranges::find_if(at, [&](const Index& i) { return i.Uses(var); });
      const Index stride = index == at.end() ? 0 : index->StrideOf(var).value_or(0);
      return std::pair(index - at.begin(), -stride.AsConstant().value_or(Index::kLimit));
    });
    return Reduce(node->op, std::move(vars), node->operands[0]);
  });
}

Program Reshape(Program program, const SymbolRanges& ranges) {
  // A reshape can hide from Verify how a guard protects a read. It is then left out.
  const auto attempt = [&](Program reshaped) {
    if (Verify(reshaped, ranges).ok()) program = std::move(reshaped);
  };
  const auto irregular = [](const Program& each) { return CountIrregularReads(each) > 0; };
  program = DropUnitDimensions(std::move(program));
  if (irregular(program)) {
    const Program split = SplitLoops(program);
    if (!irregular(split)) attempt(split);
  }
  if (irregular(program)) attempt(FlattenOperands(program));
  if (irregular(program)) attempt(SplitLoops(program));
  const NameSet constants = ConstantTensors(program);
  for (Stage& stage : program.stages) {
    stage.body = OrderTerms(stage.body, constants);
    stage.body = OrderReduction(stage, constants);
  }
  attempt(CoalesceLoops(program));
  return program;
}

// Whether every extent of a tensor is the same once `first` and then `second` are applied to it.
bool ShapesSurvive(const Program& program, const Substitution& first, const Substitution& second) {
  const auto survives = [&](const Tensor& tensor) {
    return std::ranges::all_of(tensor.shape, [&](const Extent& extent) {
      return Substitute(Substitute(extent, first), second) == extent;
    });
  };
  return std::ranges::all_of(program.operands, survives, &Operand::tensor) &&
         std::ranges::all_of(program.stages, survives, &Stage::tensor);
}

// Makes one symbol of `kept` and `other` if they appear only as their product or only as their sum.
bool MergeSymbols(const std::string& kept, const std::string& other, CanonicalForm& form) {
  const Extent a = Index::Symbol(kept);
  const Extent b = Index::Symbol(other);
  for (const auto& [neutral, both] : {std::pair(1, a * b), std::pair(0, a + b)}) {
    // The shapes settle most cases, far sooner than printing the program.
    if (!ShapesSurvive(form.program, {.symbols = {{other, neutral}}},
                       {.symbols = {{kept, both}}})) {
      continue;
    }
    Program merged = BindSymbols(form.program, {{other, neutral}});
    if (ToString(BindSymbols(merged, {{kept, both}})) != ToString(form.program)) continue;
    form.program = std::move(merged);
    form.sizes[kept] = Substitute(both, {.symbols = form.sizes});
    form.sizes.erase(other);
    return true;
  }
  return false;
}

// In the order of the loops that they are the extents of; then the rest.
std::vector<std::string> OrderedSymbols(const Program& program) {
  Shape extents;
  for (const Stage& stage : program.stages) {
    extents.insert(extents.end(), stage.tensor.shape.begin(), stage.tensor.shape.end());
    Visit(stage.body, [&](const Expr& node) {
      for (const Var& var : node->vars) extents.push_back(var.extent());
    });
  }
  const std::set<std::string> all = Symbols(program);
  std::vector<std::string> symbols(all.begin(), all.end());
  std::ranges::stable_sort(symbols, {}, [&](const std::string& symbol) {
    return std::ranges::find(extents, Index::Symbol(symbol)) - extents.begin();
  });
  return symbols;
}

void RenameSymbols(CanonicalForm& form) {
  const std::set<std::string> symbols = Symbols(form.program);
  for (const std::string& symbol : symbols) form.sizes[symbol] = Index::Symbol(symbol);
  for (auto kept = symbols.begin(); kept != symbols.end(); ++kept) {
    for (auto other = std::next(kept); other != symbols.end(); ++other) {
      if (form.sizes.contains(*kept) && form.sizes.contains(*other)) {
        MergeSymbols(*kept, *other, form);
      }
    }
  }
  std::map<std::string, Extent> renamed;
  std::map<std::string, Extent> sizes;
  for (const std::string& symbol : OrderedSymbols(form.program)) {
    const std::string name = Cat("N", renamed.size());
    renamed.emplace(symbol, Index::Symbol(name));
    sizes.emplace(name, form.sizes.at(symbol));
  }
  form.program = BindSymbols(form.program, renamed);
  form.sizes = std::move(sizes);
}

Stage WithNumberedVariables(const Stage& stage) {
  LoopChange change;
  const auto number = [&](const std::vector<Var>& vars, const char* prefix, int& count) {
    for (const Var& var : vars) {
      if (change.loops.contains(var)) continue;
      const Var numbered(Cat(prefix, count++), var.extent());
      change.Replace(var, {numbered}, numbered);
    }
  };
  int axes = 0;
  int reduced = 0;
  int looked_up = 0;
  number(stage.axes, "i", axes);
  if (const auto reduction = ReductionOf(stage.body)) number((*reduction)->vars, "r", reduced);
  Visit(stage.body, [&](const Expr& node) { number(node->vars, "p", looked_up); });
  Stage numbered = ChangeLoops(stage, change);
  numbered.body = Interner().Intern(numbered.body);
  return numbered;
}

// Names and orders tensors as a walk from the outputs meets them.
class TensorRenamer {
 public:
  explicit TensorRenamer(const Program& program) : program_(program) {
    for (const Operand& operand : program.operands) {
      operands_.emplace(operand.tensor.name, &operand);
    }
    for (const std::string& output : program.outputs) form_.program.outputs.push_back(Add(output));
    std::ranges::stable_sort(form_.program.operands, {}, &Operand::constant);
  }

  const CanonicalForm& form() const { return form_; }

 private:
  std::string Add(const std::string& name) {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    std::string renamed;
    if (const auto operand = operands_.find(name); operand != operands_.end()) {
      renamed = Next(operand->second->constant ? "w" : "x");
      form_.program.operands.push_back(*operand->second);
      form_.program.operands.back().tensor.name = renamed;
    } else {
      Stage stage = *program_.FindStage(name);
      stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
        return Read({Add(read->tensor.name), read->type, read->tensor.shape}, read->indices);
      });
      stage.tensor.name = renamed = Next(program_.IsOutput(name) ? "y" : "s");
      form_.program.stages.push_back(std::move(stage));
    }
    if (operands_.contains(name) || program_.IsOutput(name)) form_.tensors.emplace(renamed, name);
    names_.emplace(name, renamed);
    return renamed;
  }

  std::string Next(const std::string& prefix) { return Cat(prefix, counts_[prefix]++); }

  const Program& program_;
  absl::flat_hash_map<std::string, const Operand*> operands_;
  absl::flat_hash_map<std::string, std::string> names_;
  std::map<std::string, int> counts_;
  CanonicalForm form_;
};

}  // namespace

CanonicalForm Canonicalize(const Program& workload, const SymbolRanges& ranges) {
  const std::optional<PlainExtents> plain = WithPlainExtents(workload, ranges);
  const Program reshaped =
      plain ? Reshape(plain->program, plain->ranges) : Reshape(workload, ranges);
  CanonicalForm form = TensorRenamer(reshaped).form();
  for (Stage& stage : form.program.stages) stage = WithNumberedVariables(stage);
  RenameSymbols(form);
  if (!plain) return form;
  for (auto& [name, size] : form.sizes) size = Substitute(size, {.symbols = plain->definitions});
  return form;
}

Program Reorder(Program workload) {
  const NameSet constants = ConstantTensors(workload);
  for (Stage& stage : workload.stages) stage.body = OrderTerms(stage.body, constants);
  return TensorRenamer(workload).form().program;
}

}  // namespace whet
