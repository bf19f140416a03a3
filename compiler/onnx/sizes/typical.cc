#include "compiler/onnx/sizes/typical.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/onnx/shapes.h"
#include "compiler/onnx/sizes/extents.h"
#include "compiler/onnx/sizes/size_set.h"

namespace whet::importer {
namespace {

constexpr int64_t kUsualBatch = 1;
constexpr int64_t kUsualSequence = 128;
constexpr int64_t kUsualImageSide = 384;
constexpr int64_t kUsualVolumeSide = 64;
constexpr int64_t kUsualFrames = 512;
constexpr int64_t kUsualSamples = 16000;

// What the program does along each dimension of its inputs.
class Roles {
 public:
  Roles(const Model& model, const Substitution& ties)
      : dimensions_(model.dimensions), inputs_(model.Inputs()) {
    for (const Stage& stage : model.program.stages) {
      Visit(stage.body, [&](const Expr& node) { Note(stage, *node); });
    }
    VisitActions(model.flow, [&](const Action& action) {
      const auto* loop = std::get_if<Loop>(&action.what);
      if (loop != nullptr) Add(loop->most_turns.value_or(0), mixed_);
    });
    for (Operand& input : inputs_) {
      for (Extent& extent : input.tensor.shape) extent = Substitute(extent, ties);
    }
    FindBatches();
  }

  int64_t UsualSize(const std::string& symbol) const {
    if (batches_.contains(symbol)) return kUsualBatch;
    for (const Operand& input : inputs_) {
      const Tensor& tensor = input.tensor;
      const bool signal = IsFloat(tensor.type) || ByteSize(tensor.type) < 4;  // And not token ids.
      if (signal && windowed_.contains(symbol) &&
          std::ranges::count(tensor.shape, Index::Symbol(symbol)) > 0) {
        return SizeOfSignal(tensor);
      }
    }
    return kUsualSequence;
  }

 private:
  void Add(const Extent& extent, std::set<std::string>& symbols) const {
    if (!extent.is_constant()) WithoutDefinitions(extent, dimensions_).CollectSymbols(symbols);
  }

  void Note(const Stage& stage, const ExprNode& node) {
    // A statistic of a whole tensor, such as a quantiser's range, says nothing of any one axis.
    if (IsReduction(node.op) && !IsSingle(stage.tensor)) {
      for (const Var& var : node.vars) Add(var.extent(), mixed_);
    }
    for (size_t axis = 0; node.op == Op::kRead && axis < node.indices.size(); ++axis) {
      const Extent& extent = node.tensor.shape[axis];
      if (!extent.is_constant() && IsWindow(stage, node.indices[axis])) Add(extent, windowed_);
    }
  }

  // A few neighbours are reduced for each position, or are copied into frames that overlap.
  static bool IsWindow(const Stage& stage, const Index& index) {
    std::set<Var> vars;
    index.CollectVars(vars);
    if (vars.size() != 2) return false;
    Var tap = *vars.begin();
    Var position = *vars.rbegin();
    if (!tap.extent().is_constant()) std::swap(tap, position);
    if (!tap.extent().is_constant() || position.extent().is_constant()) return false;
    const int64_t hop = index.StrideOf(position).value_or(0).constant_term();
    return hop > 0 &&
           (std::ranges::count(stage.axes, tap) == 0 || hop < tap.extent().constant_term());
  }

  // A batch is the first axis, or the second after time or layers, and its rows never meet.
  void FindBatches() {
    const auto name_of = [](const Extent& e) { return e.AsAtom() ? e.AsAtom()->name : ""; };
    for (const int axis : {0, 1}) {
      for (const Operand& input : inputs_) {
        const Shape& shape = input.tensor.shape;
        const bool fits =
            axis == 0 ? shape.size() >= 2
                      : shape.size() == 3 && shape[0] != 1 && !batches_.contains(name_of(shape[0]));
        const std::string name = fits ? name_of(shape[axis]) : "";
        const bool slides = windowed_.contains(name) && (axis == 1 || shape.size() == 3);
        if (!name.empty() && !mixed_.contains(name) && !slides) batches_.insert(name);
      }
    }
  }

  static int64_t SizeOfSignal(const Tensor& input) {
    if (Rank(input) >= 5) return kUsualVolumeSide;
    const Shape inner = Part(input.shape, Rank(input) > 1 ? 1 : 0);
    if (Rank(input) == 4 || std::ranges::count(inner, false, &Index::is_constant) > 1) {
      return kUsualImageSide;
    }
    const bool has_features = std::ranges::any_of(
        inner, [](const Extent& extent) { return extent.AsConstant().value_or(0) > 2; });
    return has_features ? kUsualFrames : kUsualSamples;
  }

  const Dimensions& dimensions_;
  std::vector<Operand> inputs_;
  std::set<std::string> mixed_;     // Reduced or looped over.
  std::set<std::string> windowed_;  // A window slides along them.
  std::set<std::string> batches_;
};

// A model that allows only smaller sizes than `wish` was likely made for one that its strides
// divide.
int64_t SizeWithin(const Model& model, const std::string& symbol, int64_t wish) {
  const Range& range = model.dimensions.at(symbol).range;
  if (wish <= range.highest) return std::max(wish, range.lowest);
  int64_t period = 1;
  for (const Stage& stage : model.program.stages) {
    for (const Extent& extent : stage.tensor.shape) {
      if (SymbolsIn(extent).contains(symbol)) period = std::max(period, PeriodOfRoundings(extent));
    }
  }
  const int64_t multiple = range.highest - range.highest % period;
  return multiple >= std::max<int64_t>(range.lowest, 1) ? multiple : range.highest;
}

std::optional<int64_t> ValueAt(const Extent& extent, const Sizes& sizes) {
  const auto known = [&](const std::string& symbol) { return sizes.contains(symbol); };
  if (!std::ranges::all_of(SymbolsIn(extent), known)) return std::nullopt;
  return extent.Evaluate(sizes);
}

// The formulas of all symbols that have one, in terms of those that have none.
using Formulas = std::map<std::string, Extent>;

Sizes WithDerived(Sizes sizes, const Formulas& formulas) {
  for (const auto& [name, formula] : formulas) {
    if (const std::optional<int64_t> value = ValueAt(formula, sizes)) sizes[name] = *value;
  }
  return sizes;
}

int CountFailures(const Condition& condition, const Sizes& sizes) {
  return ValueAt(condition.slack, sizes).value_or(0) < 0 ? 1 : 0;
}

// Of the conditions that sizes alone decide. A branch on values may take its better arm.
int CountFailures(const Block& block, const Sizes& sizes) {
  int count = 0;
  for (const Action& action : block) {
    if (const auto* condition = std::get_if<Condition>(&action.what)) {
      count += CountFailures(*condition, sizes);
    } else if (const auto* loop = std::get_if<Loop>(&action.what)) {
      count += CountFailures(loop->body, sizes);
    } else if (const auto* branch = std::get_if<Branch>(&action.what)) {
      const int first = CountFailures(branch->arms[0].block, sizes);
      const int second = CountFailures(branch->arms[1].block, sizes);
      const std::optional<int64_t> taken = ValueAt(branch->condition, sizes);
      count += taken ? (*taken > 0 ? first : second) : std::min(first, second);
    }
  }
  return count;
}

// Sizes in `range` to try in place of `wish`, the most similar first.
std::vector<int64_t> SizesAround(int64_t wish, const Dimension& dimension) {
  constexpr int64_t kReach = 1024;
  const Range& range = dimension.range;
  std::set<int64_t> sizes = {range.lowest, range.open() ? range.lowest : range.highest};
  for (int64_t i = 0; i <= kReach; ++i) {
    sizes.insert({i, wish + i, wish - i, range.lowest + i * dimension.step});
  }
  std::erase_if(sizes, [&](int64_t size) { return size < range.lowest || size > range.highest; });
  std::vector<int64_t> ordered(sizes.begin(), sizes.end());
  std::ranges::stable_sort(ordered, {}, [&](int64_t size) {
    return size == 0 ? HUGE_VAL
                     : std::abs(std::log(static_cast<double>(size) /
                                         static_cast<double>(std::max<int64_t>(wish, 1))));
  });
  return ordered;
}

// Moves each of `free` in turn to the nearest size at which the fewest conditions fail.
void MeetConditions(const Model& model, const Formulas& formulas,
                    const std::vector<std::string>& free, Sizes& sizes) {
  const auto failures = [&](const Sizes& tried) {
    const Sizes all = WithDerived(tried, formulas);
    int count = CountFailures(model.flow, all);
    for (const Condition& condition : model.conditions) count += CountFailures(condition, all);
    return count;
  };
  int fewest = failures(sizes);
  for (const std::string& name : free) {
    if (fewest == 0) return;
    Sizes tried = sizes;
    for (const int64_t size : SizesAround(sizes.at(name), model.dimensions.at(name))) {
      tried[name] = size;
      const int count = failures(tried);
      if (count < fewest) std::tie(fewest, sizes) = std::pair(count, tried);
      if (fewest == 0) return;
    }
  }
}

// Small typical sizes go with small ones, and large with large.
void DeriveTypicalSizes(Dimensions& dimensions, const Formulas& formulas) {
  size_t longest = 0;
  for (const auto& [name, each] : dimensions) longest = std::max(longest, each.typical.size());
  std::map<std::string, std::set<int64_t>> derived;
  for (size_t i = 0; i < longest; ++i) {
    Sizes sizes;
    for (const auto& [name, each] : dimensions) {
      if (!each.typical.empty()) sizes[name] = each.typical[i * each.typical.size() / longest];
    }
    for (const auto& [name, formula] : formulas) {
      const Range& range = dimensions.at(name).range;
      if (const std::optional<int64_t> value = ValueAt(formula, sizes)) {
        derived[name].insert(std::clamp(*value, range.lowest, range.highest));
      }
    }
  }
  for (const auto& [name, sizes] : derived)
    dimensions.at(name).typical = {sizes.begin(), sizes.end()};
}

}  // namespace

void ChooseTypicalSizes(Model& model, const Substitution& ties) {
  if (model.dimensions.empty()) return;
  const Roles roles(model, ties);
  const std::set<std::string> computed = model.ComputedSymbols();
  Formulas formulas = ties.symbols;
  std::vector<std::string> free;
  Sizes sizes;
  for (const auto& [name, dimension] : model.dimensions) {
    const Range& range = dimension.range;
    if (dimension.definition) {
      formulas[name] = WithoutDefinitions(*dimension.definition, model.dimensions);
    } else if (computed.contains(name) || formulas.contains(name)) {
      continue;
    } else if (!dimension.typical.empty()) {
      sizes[name] = dimension.typical[(dimension.typical.size() - 1) / 2];
    } else if (range.open() || !model.conditions.empty()) {
      sizes[name] = SizeWithin(model, name, roles.UsualSize(name));
      free.push_back(name);
    }
  }
  // A batch of 1 is the safest guess, and so the last to be given up.
  std::ranges::stable_sort(free, std::greater(), [&](const std::string& s) { return sizes.at(s); });
  MeetConditions(model, formulas, free, sizes);
  for (const std::string& name : free) model.dimensions.at(name).typical = {sizes.at(name)};
  DeriveTypicalSizes(model.dimensions, formulas);
  const Sizes all = WithDerived(sizes, formulas);
  for (const auto& [name, tie] : ties.symbols) {
    Dimension& tied = model.dimensions.at(name);
    tied.typical = {std::clamp(all.at(name), tied.range.lowest, tied.range.highest)};
  }
}

}  // namespace whet::importer
