#include "compiler/onnx/sizes/typical.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/ir/definitions.h"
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
constexpr int64_t kUsualSamplesOfChunk = 512;

// What the program does along each dimension of its inputs.
class Roles {
 public:
  Roles(const Model& model, const Substitution& ties)
      : dimensions_(model.dimensions), inputs_(model.Inputs()), outputs_(model.Outputs()) {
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

  // Whether another input comes back as an output, as the state of a model that is fed in chunks
  // does.
  bool HasStateBeside(const Tensor& signal) const {
    const auto comes_back = [&](const Operand& input) {
      return std::ranges::any_of(outputs_, [&](const Tensor& output) {
        return output.type == input.tensor.type &&
               std::ranges::equal(output.shape, input.tensor.shape, {}, &Index::AsConstant,
                                  &Index::AsConstant);
      });
    };
    return std::ranges::any_of(inputs_, [&](const Operand& input) {
      return input.tensor.name != signal.name && Rank(input.tensor) > 1 && comes_back(input);
    });
  }

  int64_t SizeOfSignal(const Tensor& input) const {
    if (Rank(input) >= 5) return kUsualVolumeSide;
    const Shape inner = Part(input.shape, Rank(input) > 1 ? 1 : 0);
    if (Rank(input) == 4 || std::ranges::count(inner, false, &Index::is_constant) > 1) {
      return kUsualImageSide;
    }
    const bool has_features = std::ranges::any_of(
        inner, [](const Extent& extent) { return extent.AsConstant().value_or(0) > 2; });
    if (has_features) return kUsualFrames;
    return HasStateBeside(input) ? kUsualSamplesOfChunk : kUsualSamples;
  }

  const Dimensions& dimensions_;
  std::vector<Operand> inputs_;
  std::vector<Tensor> outputs_;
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

bool IsKnown(const Extent& extent, const Sizes& sizes) {
  for (const Index::Term& term : extent.terms()) {
    for (const AtomRef& atom : term.factors) {
      const bool known = atom->has_operands() ? IsKnown(atom->a, sizes) && IsKnown(atom->b, sizes)
                                              : sizes.contains(atom->name);
      if (!known) return false;
    }
  }
  return true;
}

std::optional<int64_t> ValueAt(const Extent& extent, const Sizes& sizes) {
  return IsKnown(extent, sizes) ? std::optional(extent.Evaluate(sizes)) : std::nullopt;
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

// How poor a stand-in `size` is for `wish`. People run models at round sizes.
double Remoteness(int64_t size, int64_t wish) {
  constexpr double kOfEmpty = 100;
  constexpr double kPerMissingFactorOfTwo = 0.05;
  constexpr int kRoundEnough = 5;
  if (size == 0) return kOfEmpty;
  const int twos = std::min(std::countr_zero(static_cast<uint64_t>(size)), kRoundEnough);
  const double ratio = static_cast<double>(size) / static_cast<double>(std::max<int64_t>(wish, 1));
  return std::abs(std::log(ratio)) + kPerMissingFactorOfTwo * (kRoundEnough - twos);
}

// Giving some dimensions one new size.
struct Move {
  double remoteness;
  const std::vector<std::string>* names;
  int64_t size;
};

// For each group, whose members have one size, the moves that stay in their ranges. Nearest first.
std::vector<Move> MovesOf(const std::set<std::vector<std::string>>& groups, const Sizes& sizes,
                          const Dimensions& dimensions) {
  constexpr int64_t kReach = 1024;
  std::vector<Move> moves;
  for (const std::vector<std::string>& names : groups) {
    const int64_t wish = sizes.at(names[0]);
    const Dimension& first = dimensions.at(names[0]);
    std::set<int64_t> tried = {first.range.open() ? wish : first.range.highest};
    for (int64_t i = 0; i <= kReach; ++i) {
      tried.insert({i, wish + i, wish - i, first.range.lowest + i * first.step});
    }
    for (const int64_t size : tried) {
      const bool fits = std::ranges::all_of(names, [&](const std::string& name) {
        const Range& range = dimensions.at(name).range;
        return size >= range.lowest && size <= range.highest;
      });
      if (fits) moves.push_back({Remoteness(size, wish), &names, size});
    }
  }
  std::ranges::stable_sort(moves, {}, &Move::remoteness);
  return moves;
}

// Each of `free` alone, and those of one size together, as the sides of an image are.
std::set<std::vector<std::string>> GroupsOf(const std::vector<std::string>& free,
                                            const Sizes& sizes) {
  std::set<std::vector<std::string>> groups;
  std::map<int64_t, std::vector<std::string>> by_size;
  for (const std::string& name : free) {
    groups.insert({name});
    by_size[sizes.at(name)].push_back(name);
  }
  for (const auto& [size, names] : by_size) groups.insert(names);
  return groups;
}

// Makes the smallest move after which fewer conditions fail, for as long as there is one.
void MeetConditions(const Model& model, const Formulas& formulas,
                    const std::vector<std::string>& free, Sizes& sizes) {
  constexpr int kMostTries = 50'000;
  const auto failures = [&](const Sizes& tried) {
    const Sizes all = WithDerived(tried, formulas);
    int count = CountFailures(model.flow, all);
    for (const Condition& condition : model.conditions) count += CountFailures(condition, all);
    return count;
  };
  int tries = 0;
  for (int fewest = failures(sizes), before = fewest + 1; fewest > 0 && fewest < before;) {
    before = fewest;
    const std::set<std::vector<std::string>> groups = GroupsOf(free, sizes);
    for (const Move& move : MovesOf(groups, sizes, model.dimensions)) {
      if (++tries > kMostTries) return;
      Sizes tried = sizes;
      for (const std::string& name : *move.names) tried[name] = move.size;
      fewest = std::min(fewest, failures(tried));
      if (fewest == before) continue;
      sizes = std::move(tried);
      break;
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
