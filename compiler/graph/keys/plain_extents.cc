#include "compiler/graph/keys/plain_extents.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "compiler/graph/edit.h"
#include "compiler/ir/verify.h"
#include "compiler/schedule/ir_queries.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kLongestStride = 4;

bool HoldsRemainder(const Extent& extent) {
  return std::ranges::any_of(extent.terms(), [](const Index::Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::kMod;
  });
}

// The largest first, since the others are found by dividing it.
Shape ExtentsWithRemainders(const Program& program) {
  Shape extents;
  const auto add = [&](const Tensor& tensor) {
    std::ranges::copy_if(tensor.shape, std::back_inserter(extents), HoldsRemainder);
  };
  for (const Operand& operand : program.operands) add(operand.tensor);
  for (const Stage& stage : program.stages) add(stage.tensor);
  std::ranges::stable_sort(extents, std::greater(),
                           [](const Extent& extent) { return ValueWithSymbolsAt(extent, 1024); });
  return extents;
}

class ExtentNamer {
 public:
  explicit ExtentNamer(const SymbolRanges& ranges) : result_{.ranges = ranges} {}

  void Name(const Extent& extent) {
    if (InNewSymbols(extent) || !ProveNonNegative(extent, result_.ranges)) return;
    std::string name = Cat("extent", result_.definitions.size());
    while (result_.ranges.contains(name)) name += '_';
    const Range range = NumericBounds(extent, result_.ranges);
    result_.ranges[name] = {std::max<int64_t>(range.lowest, 0), range.highest};
    result_.definitions[name] = extent;
  }

  PlainExtents Apply(Program program) && {
    for (Operand& operand : program.operands) Rename(operand.tensor);
    for (Stage& stage : program.stages) stage = Renamed(stage);
    result_.program = std::move(program);
    return std::move(result_);
  }

 private:
  // Plus or minus a quotient of one new symbol, and a number.
  std::optional<Extent> InNewSymbols(const Extent& extent) const {
    for (int64_t divisor = 1; divisor <= kLongestStride; ++divisor) {
      for (const auto& [name, definition] : result_.definitions) {
        for (int64_t shift = divisor - 1; shift >= 0; --shift) {
          const Extent quotient = FloorDiv(definition + shift, divisor);
          for (const int64_t sign : {1, -1}) {
            if (const Extent rest = extent - sign * quotient; rest.is_constant()) {
              return sign * FloorDiv(Index::Symbol(name) + shift, divisor) + rest;
            }
          }
        }
      }
    }
    return std::nullopt;
  }

  // Only the terms without variables change.
  Index Renamed(const Index& index) const {
    Extent fixed;
    for (const Index::Term& term : index.terms()) {
      if (VarsOf({Index(term)}).empty()) fixed = fixed + Index(term);
    }
    return HoldsRemainder(fixed) ? index - fixed + InNewSymbols(fixed).value_or(fixed) : index;
  }

  void Rename(Tensor& tensor) const {
    for (Extent& extent : tensor.shape) extent = Renamed(extent);
  }

  Stage Renamed(Stage stage) const {
    std::set<Var> vars(stage.axes.begin(), stage.axes.end());
    stage.body = Rewrite(stage.body, [&](const Expr& old) {
      vars.insert(old->vars.begin(), old->vars.end());
      ExprNode node = *old;
      for (Index& index : node.indices) index = Renamed(index);
      Rename(node.tensor);
      return Expr(std::move(node));
    });
    LoopChange change;
    for (const Var& var : vars) {
      const Var renamed(var.name(), Renamed(var.extent()));
      change.Replace(var, {renamed}, renamed);
    }
    return ChangeLoops(stage, change);
  }

  PlainExtents result_;
};

}  // namespace

std::optional<PlainExtents> WithPlainExtents(const Program& workload, const SymbolRanges& ranges) {
  const Shape extents = ExtentsWithRemainders(workload);
  if (extents.empty()) return std::nullopt;
  ExtentNamer namer(ranges);
  for (const Extent& extent : extents) namer.Name(extent);
  PlainExtents plain = std::move(namer).Apply(workload);
  if (!Verify(plain.program, plain.ranges).ok()) return std::nullopt;
  return plain;
}

}  // namespace whet
