#include "compiler/onnx/sizes/rules.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "compiler/ir/definitions.h"
#include "compiler/ir/prover.h"
#include "compiler/onnx/sizes/extents.h"
#include "compiler/onnx/sizes/overflow.h"
#include "compiler/onnx/sizes/typical.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// Real models need two or three.
constexpr int kMostTranslations = 12;
// Each minimum or maximum in a fact doubles the cases of a proof.
constexpr int kMostPartsOfFact = 6;
constexpr size_t kMostFactsInProof = 4;
// As many f32 as a run allows in one tensor.
constexpr int64_t kMostCappedElements = int64_t{1} << 38;

std::string ForNode(const std::string& node) { return Cat("for ", Escaped(node)); }

// The value that `difference` being 0 gives the symbol in `term`, if it is a formula of others.
std::optional<Extent> SolveFor(const Index::Term& term, const Extent& difference) {
  const Atom& atom = *term.factors[0];
  if (term.factors.size() > 1 || atom.kind != Atom::Kind::kSymbol) return std::nullopt;
  const Extent rest = difference - Index(term);
  if (rest.is_constant() || SymbolsIn(rest).contains(atom.name)) return std::nullopt;
  return DivideExactly(rest, -term.coefficient);
}

Range Overlap(const Range& a, const Range& b) {
  return {std::max(a.lowest, b.lowest), std::min(a.highest, b.highest)};
}

}  // namespace

SizeRules::SizeRules(const BoundInputs& inputs) : inputs_(inputs.tensors) {
  for (const Tensor& input : inputs_) {
    for (const Extent& extent : input.shape) {
      for (const std::string& name : SymbolsIn(extent)) {
        rules_.emplace(name, RuleFor(inputs.dimensions.at(name), static_cast<int>(rules_.size())));
      }
    }
  }
}

SizeRules::Rule SizeRules::RuleFor(const Dimension& given, int position) {
  return {given, position, {given.range, Cycle::Of(given.step, given.range.lowest)}};
}

Dimensions SizeRules::InputDimensions() const {
  Dimensions dimensions;
  for (const auto& [name, rule] : rules_) dimensions[name].range = rule.sizes.Ends();
  return dimensions;
}

absl::StatusOr<std::vector<Tensor>> SizeRules::Begin(Builder& builder) {
  learned_ = false;
  groups_.clear();
  facts_.clear();
  Substitution forms;
  for (const auto& [name, rule] : rules_) {
    if (!rule.tie) forms.symbols[name] = FormOf(builder, name, rule.sizes);
  }
  for (const auto& [name, rule] : rules_) {
    if (rule.tie) forms.symbols[name] = Substitute(*rule.tie, forms);
    AddConditions(builder, name, rule);
  }
  if (forms.symbols != forms_.symbols) smaller_groups_.clear();
  forms_ = std::move(forms);

  std::vector<Tensor> seen;
  for (Tensor input : inputs_) {
    const std::string context = Cat("input ", Quoted(input.name));
    builder.SetNode(input.name);
    Shape shape;
    for (Extent& extent : input.shape) {
      // A formula such as "seq - 1" has no say in which sizes are allowed until it is solved.
      if (!extent.is_constant() && !ProveNonNegative(extent, builder.ranges())) {
        Solve(builder, extent);
        extent = Greatest(extent, 0, builder.ranges());
      }
      shape.push_back(Substitute(extent, forms_));
    }
    absl::StatusOr<Tensor> tensor = builder.AddInput(input.name, input.type, input.shape);
    if (tensor.ok() && shape != input.shape) {
      tensor = builder.ViewOf(*tensor, Cat(input.name, "/checked"), shape);
    }
    if (!tensor.ok()) return Annotate(tensor.status(), context);
    seen.push_back(*std::move(tensor));
  }
  builder.SetNode("");
  return seen;
}

Extent SizeRules::FormOf(Builder& builder, const std::string& name, const SizeSet& sizes) {
  const Range ends = sizes.Ends();
  const Cycle& cycle = sizes.cycle;
  Extent size = Index::Symbol(name);
  if (ends.lowest == ends.highest) return ends.lowest;
  if (cycle.period == 1) return size;
  const auto steps_to = [&](const Extent& to) { return FloorDiv(to - cycle.first, cycle.period); };
  const Range range = {steps_to(ends.lowest).constant_term(),
                       ends.open() ? Range::kOpen : steps_to(ends.highest).constant_term()};
  const Extent steps =
      builder.AddSymbol(Cat(name, "_steps"), {.range = range, .definition = steps_to(size)});
  Extent start = cycle.period * steps + cycle.first;
  if (cycle.count == 1) return start;
  const Extent rest = builder.AddSymbol(
      Cat(name, "_rest"),
      {.range = {0, cycle.count - 1}, .definition = FloorMod(cycle.Phase(size), cycle.count)});
  // The modulo changes no value. It tells a division, which knows no ranges, where the rest drops
  // out. Nor does the maximum, which is for a first run of sizes that starts below 0.
  return Greatest(start + FloorMod(rest, cycle.count), 0, builder.ranges());
}

void SizeRules::AddConditions(Builder& builder, const std::string& name, const Rule& rule) {
  const Extent size = Index::Symbol(name);
  const auto add = [&](const Extent& slack, const std::string& text, const std::string& node) {
    if (node.empty()) return;
    builder.AddCondition({slack, {{name, size}}, Cat("must be ", text, " ", ForNode(node))});
  };
  const auto [lowest, highest] = rule.sizes.range;
  if (rule.tie) {
    Condition equal = {SlackOfEquality(size, *rule.tie, {}), {{name, size}}};
    equal.subjects.emplace_back(rule.tie->ToString(), *rule.tie);
    equal.requirement = Cat("must be equal ", ForNode(rule.tie_reason));
    builder.AddCondition(std::move(equal));
  }
  if (lowest == highest && rule.lowest_reason == rule.highest_reason) {
    add(SlackOfEquality(size, lowest, {}), Cat(lowest), rule.lowest_reason);
  } else {
    add(size - lowest, Cat("at least ", lowest), rule.lowest_reason);
    add(highest - size, Cat("at most ", highest), rule.highest_reason);
  }
  if (rule.sizes.cycle.period > 1) {
    builder.AddCondition(rule.sizes.cycle.Demand(
        name, rule.cycle_reason.empty() ? kStepReason : ForNode(rule.cycle_reason)));
  }
}

bool SizeRules::LowerCaps(const Builder& builder, const Shape& shape) {
  const Extent count = WithoutDefinitions(ElementCount(shape), builder.dimensions());
  while (true) {
    SymbolRanges ranges;  // An open size counts as the least that it can be.
    Rule* largest = nullptr;
    for (const std::string& name : SymbolsIn(count)) {
      const auto found = rules_.find(name);
      Range& range = ranges[name] =
          found != rules_.end() ? found->second.sizes.Ends() : builder.ranges().at(name);
      if (range.open()) {
        range.highest = std::max<int64_t>(range.lowest, 1);
      } else if (found != rules_.end() && found->second.given.range.open() &&
                 range.highest / 2 > range.lowest + found->second.sizes.cycle.period &&
                 (largest == nullptr || range.highest > largest->sizes.range.highest)) {
        largest = &found->second;
      }
    }
    if (largest == nullptr || NumericBounds(count, ranges).highest <= kMostCappedElements) break;
    largest->sizes.range.highest /= 2;
    largest->highest_reason = builder.node().empty() ? "the model" : builder.node();
    learned_ = true;
  }
  return learned_;
}

void SizeRules::Complete(Model& model) const {
  const SymbolRanges ranges = RangesOf(model.dimensions);
  Substitution ties;
  for (const auto& [name, rule] : rules_) {
    Dimension& dimension = model.dimensions[name];
    dimension.range = rule.sizes.Ends();
    dimension.step = rule.sizes.cycle.count == 1 ? rule.sizes.cycle.period : 1;
    if (rule.tie) {
      const SizeSet left = {Overlap(dimension.range, NumericBounds(*rule.tie, ranges)),
                            rule.sizes.cycle};
      if (left.Ends().lowest <= left.Ends().highest) dimension.range = left.Ends();
      ties.symbols[name] = *rule.tie;
      continue;
    }
    dimension.capped = rule.given.range.open() && !dimension.range.open() &&
                       dimension.range.lowest < dimension.range.highest;
    std::set<int64_t> typical;
    for (const int64_t size : rule.given.typical) typical.insert(rule.sizes.Nearest(size));
    dimension.typical = {typical.begin(), typical.end()};
  }
  ChooseTypicalSizes(model, ties);
  GuardAgainstOverflow(model);
}

// None if the extent depends on what a run computes.
std::optional<Extent> SizeRules::InInputTerms(const Builder& builder, const Extent& extent) const {
  if (builder.IsComputed(extent)) return std::nullopt;
  Substitution ties;
  for (const auto& [name, rule] : rules_) {
    if (rule.tie) ties.symbols[name] = *rule.tie;
  }
  return Substitute(WithoutDefinitions(extent, builder.dimensions()), ties);
}

std::optional<std::string> SizeRules::SoleDimension(const Extent& extent) const {
  const std::set<std::string> symbols = SymbolsIn(extent);
  if (symbols.size() != 1 || !rules_.contains(*symbols.begin())) return std::nullopt;
  return *symbols.begin();
}

SizeRules::Verdict SizeRules::Solve(Builder& builder, const Extent& slack) {
  const Extent goal = InInputTerms(builder, slack).value_or(slack);
  if (goal.is_constant()) return goal.constant_term() >= 0 ? Verdict::kHolds : Verdict::kFails;
  const std::optional<std::string> name = SoleDimension(goal);
  if (!name || goal.overflowed()) {
    if (Follows(builder, slack)) return Verdict::kHolds;
    if (builder.depth() == 0 && CountParts(slack) <= kMostPartsOfFact) facts_.push_back(slack);
    return Verdict::kDepends;
  }
  if (HoldsThroughout(rules_.at(*name).sizes, *name, goal)) return Verdict::kHolds;
  const std::optional<SizeSet> sizes = Restrict(rules_.at(*name).sizes, *name, goal);
  if (!sizes) return Verdict::kFails;
  if (MayLearn(builder)) Adopt(builder, *name, *sizes);
  return Verdict::kDepends;
}

bool SizeRules::Follows(const Builder& builder, const Extent& goal,
                        std::vector<Index> given) const {
  std::set<std::string> symbols = SymbolsIn(goal);
  for (const Index& each : given) each.CollectSymbols(symbols);
  const size_t most = given.size() + kMostFactsInProof;
  for (const Extent& fact : facts_) {
    if (given.size() < most && std::ranges::includes(symbols, SymbolsIn(fact)))
      given.push_back(fact);
  }
  return !given.empty() && InequalityProver(builder.ranges()).Prove(goal, given);
}

void SizeRules::Adopt(Builder& builder, const std::string& name, SizeSet sizes) {
  Rule& rule = rules_.at(name);
  const auto note = [&](bool changed, std::string& reason) {
    if (changed) reason = builder.node().empty() ? "the model" : builder.node();
    learned_ = learned_ || changed;
  };
  note(sizes.range.lowest != rule.sizes.range.lowest, rule.lowest_reason);
  note(sizes.range.highest != rule.sizes.range.highest, rule.highest_reason);
  note(sizes.cycle != rule.sizes.cycle, rule.cycle_reason);
  rule.sizes = sizes;
  // The rest of this import then has simpler extents, and finds what follows from the new range.
  builder.Narrow(name, sizes.Ends());
}

void SizeRules::Equate(const Builder& builder, const Extent& a, const Extent& b) {
  const std::optional<Extent> difference = InInputTerms(builder, a - b);
  if (!MayLearn(builder) || !difference) return;
  Group large = GroupOf(a);
  Group small = GroupOf(b);
  if (large.size() < small.size()) std::swap(large, small);
  // A symbol that an operator has added may stand for something else in the next import.
  std::set<std::string> lasting;
  for (const auto& [name, form] : forms_.symbols) form.CollectSymbols(lasting);
  const auto lasts = [&](const Extent& e) { return std::ranges::includes(lasting, SymbolsIn(e)); };
  if (large.size() > small.size() && std::ranges::includes(large, small) &&
      std::ranges::all_of(large, lasts)) {
    learned_ = smaller_groups_.emplace(large, small).second || learned_;
  } else {
    Tie(builder, *difference);
  }
}

void SizeRules::Tie(const Builder& builder, const Extent& difference) {
  // What the user has said of a dimension is kept if it can be, and otherwise the earlier name is.
  const auto dispensable = [&](const std::string& name) {
    const Rule& rule = rules_.at(name);
    return std::tuple(rule.given.typical.empty(), rule.given.range.open(), rule.given.step == 1,
                      rule.position);
  };
  std::optional<std::pair<std::string, Extent>> best;
  for (const Index::Term& term : difference.terms()) {
    const std::optional<Extent> value = SolveFor(term, difference);
    if (!value || !ProveNonNegative(*value, builder.ranges())) continue;
    const std::string& name = term.factors[0]->name;
    if (!best || dispensable(name) > dispensable(best->first)) best = {name, *value};
  }
  if (!best) return;
  for (auto& [name, rule] : rules_) {
    if (rule.tie) rule.tie = Substitute(*rule.tie, {.symbols = {*best}});
  }
  // The next import finds the old rules again, for the dimensions that this one is tied to.
  Rule& rule = rules_.at(best->first);
  rule = RuleFor(rule.given, rule.position);
  rule.tie = best->second;
  rule.tie_reason = builder.node();
  learned_ = true;
}

std::optional<std::string> SizeRules::NameOf(const Builder& builder, const Extent& extent) const {
  for (const auto& [name, form] : forms_.symbols) {
    if (form == extent && !form.is_constant() && !rules_.at(name).tie) return name;
  }
  const Atom* atom = extent.AsAtom();
  if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) return std::nullopt;
  return builder.dimensions().at(atom->name).definition ? std::nullopt : std::optional(atom->name);
}

bool SizeRules::AreRoundings(const Builder& builder, const Extent& a, const Extent& b) const {
  const Extent first = InInputTerms(builder, a).value_or(a);
  const Extent second = InInputTerms(builder, b).value_or(b);
  const std::optional<std::string> name = SoleDimension(first);
  return name && name == SoleDimension(second) && DifferByRounding(*name, first, second);
}

SizeRules::Group SizeRules::GroupOf(const Extent& extent) const {
  const auto found = groups_.find(extent);
  return found == groups_.end() ? Group{extent} : found->second;
}

bool SizeRules::IsBroadcastOf(const Extent& whole, const Extent& part) const {
  return std::ranges::includes(GroupOf(whole), GroupOf(part));
}

Extent SizeRules::Broadcast(Builder& builder, const Extent& a, const Extent& b) {
  Group group = GroupOf(a);
  group.merge(GroupOf(b));
  while (smaller_groups_.contains(group)) group = smaller_groups_.at(group);
  if (group.size() == 1) return *group.begin();
  for (const auto& [symbol, members] : groups_) {
    if (members == group) return symbol;
  }
  const SymbolRanges& ranges = builder.ranges();
  Extent largest = 0;
  Extent nonempty = 1;  // 0 broadcasts against 1 to 0.
  for (const Extent& member : group) {
    largest = Greatest(largest, member, ranges);
    nonempty = Least(nonempty, member, ranges);
  }
  const Extent size = largest * nonempty;
  const Range range = NumericBounds(size, ranges);
  const Extent symbol = builder.AddSymbol(
      "broadcast",
      {.range = {std::max<int64_t>(range.lowest, 0), range.highest}, .definition = size});
  groups_[symbol] = std::move(group);
  return symbol;
}

absl::StatusOr<Model> TranslateWithRules(const BoundInputs& inputs, const Translation& translate) {
  SizeRules rules(inputs);
  for (int round = 1;; ++round) {
    if (round == kMostTranslations) rules.StopLearning();
    Builder builder(rules.InputDimensions(), &rules);
    const absl::StatusOr<std::vector<Tensor>> seen = rules.Begin(builder);
    absl::StatusOr<Model> model = seen.ok() ? translate(builder, *seen) : seen.status();
    if (rules.learned()) continue;
    if (model.ok()) rules.Complete(*model);
    return model;
  }
}

}  // namespace whet::importer
