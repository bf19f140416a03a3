// Each fragment of the graph, in each pairing of layouts and with each backend that can compute it.
#include <algorithm>
#include <set>

#include "compiler/backends/backends.h"
#include "compiler/graph/analysis.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/keys/canonical.h"
#include "compiler/graph/keys/value_ranges.h"
#include "compiler/graph/keys/weight_facts.h"
#include "compiler/graph/passes/optimize.h"
#include "compiler/graph/planning/alternatives.h"
#include "compiler/graph/planning/device_options.h"
#include "compiler/graph/planning/fragments.h"
#include "compiler/graph/planning/in_place.h"
#include "compiler/graph/planning/layout_choices.h"
#include "compiler/ir/exactness.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

class AlternativeFinder {
 public:
  AlternativeFinder(const Program& graph, const SymbolRanges& ranges, const Scope& scope,
                    Alternatives& result)
      : graph_(graph),
        ranges_(ranges),
        scope_(scope),
        result_(result),
        constants_(ConstantTensors(graph)),
        values_(KnownValueRanges(graph)),
        facts_(graph),
        decisive_(FindDecisiveSums(graph)),
        layouts_(graph, scope),
        names_(graph) {}

  void Run() {
    std::vector<std::function<bool(const Stage&)>> takes;
    for (const std::string& backend : scope_.Libraries()) {
      if (IsDeviceBackend(backend)) continue;
      takes.emplace_back([this, backend](const Stage& stage) {
        const Program program = ProgramOf({stage});
        return !HasSumTooLongForLibraries(program, ranges_) &&
               !LibrarySchedules(Canonicalize(program, ranges_).program, backend).empty();
      });
    }
    std::vector<Fragment> fragments = FindFragments(graph_, ranges_, takes, names_);
    std::erase_if(fragments, [](const Fragment& fragment) {
      return ElementCount(fragment.stages.back().tensor.shape) == 0;
    });
    for (const Fragment& fragment : fragments) NoteOutput(fragment);
    for (const Fragment& fragment : fragments) AddFragment(fragment);
    for (const std::string& output : graph_.outputs) {
      result_.problem.wanted.push_back(FormOf(output));
    }
    AddConversions();
    if (UsesDevice(scope_.backends)) {
      std::vector<bool> blocked(forms_.size());
      for (const auto& [form, position] : forms_)
        blocked[position] = form.second == Layout::kBlocked;
      AddDeviceOptions(scope_, ranges_, blocked, names_, result_);
    }
    if (!scope_.Allows(kGeneratedBackend)) MarkLastResorts();
    AddInPlaceOptions(std::move(joins_), names_, result_);
  }

 private:
  struct Origin {
    int rank;  // CoverProblem::Form::tensor.
    int group;
  };

  // Ranks below 0 are for what no step computes. Each stage reserves a few ranks for its heads.
  void NoteOutput(const Fragment& fragment) {
    const int per_stage = static_cast<int>(scope_.backends.size()) + 1;
    const Tensor& tensor = fragment.stages.back().tensor;
    int rank = (fragment.position + 1) * per_stage;
    if (fragment.kind == Fragment::Kind::kHead) {
      rank -= ++heads_[fragment.position];
      layouts_.AddLike(tensor, graph_.stages[fragment.position].tensor.name);
    }
    origins_.try_emplace(tensor.name, Origin{rank, fragment.group});
  }

  int FormOf(const std::string& tensor, const LayoutChanges& changes = {}) {
    const auto changed = changes.find(tensor);
    const std::optional<Layout> layout =
        changed == changes.end() ? std::nullopt : std::optional(changed->second);
    const auto [entry, is_new] = forms_.try_emplace({tensor, layout}, forms_.size());
    if (!is_new) return entry->second;
    const int rank =
        origins_.try_emplace(tensor, Origin{-1 - static_cast<int>(origins_.size()), -1})
            .first->second.rank;
    result_.problem.forms.push_back({rank, rank < 0 && !layout});
    result_.names.push_back(layout ? names_.Next(Cat(tensor, "_", LayoutName(*layout))) : tensor);
    form_tensors_.push_back(tensor);
    return entry->second;
  }

  Program ProgramOf(std::vector<Stage> stages) const {
    Program program;
    NameSet known;
    for (const Stage& stage : stages) {
      for (const Expr& read : Reads(stage.body)) {
        const std::string& name = read->tensor.name;
        if (!known.insert(name).second) continue;
        Operand& operand = program.operands.emplace_back(read->tensor, constants_.contains(name));
        if (const auto found = values_.find(name); found != values_.end()) {
          operand.values = found->second;
        }
        facts_.ApplyTo(operand);
      }
      known.insert(stage.tensor.name);
    }
    program.outputs = {stages.back().tensor.name};
    program.stages = std::move(stages);
    return RequirePositiveOperands(std::move(program));
  }

  // A head has a name of its own, so the stage that it is cut from decides for it.
  bool IsDecisive(const Fragment& fragment) const {
    const auto decisive = [&](const Stage& stage) { return decisive_.contains(stage.tensor.name); };
    return decisive(graph_.stages[fragment.position]) ||
           std::ranges::any_of(fragment.stages, decisive);
  }

  void AddFragment(const Fragment& fragment) {
    const std::string& output = fragment.stages.back().tensor.name;
    int irregular = 0;
    for (const LayoutChanges& changes : layouts_.ChangesOf(fragment)) {
      const Program program = ProgramOf(layouts_.Apply(fragment.stages, changes));
      if (!changes.empty() && !Verify(program, ranges_).ok()) continue;
      CanonicalForm form = Canonicalize(program, ranges_);
      // Blocks that cut across groups or slices would leave divisions in the loops.
      if (changes.empty()) irregular = CountIrregularReads(form.program);
      if (CountIrregularReads(form.program) > irregular) continue;

      Option option{.kind = Option::Kind::kPart, .group = fragment.group};
      if (fragment.kind == Fragment::Kind::kGroup) option.kind = Option::Kind::kWhole;
      if (fragment.kind == Fragment::Kind::kGathering) option.kind = Option::Kind::kGathering;
      option.to = layouts_.LayoutOf(output, changes);
      option.misplaced = layouts_.Misplaced(output, changes);
      option.last_resort = !layouts_.InScope(output, changes);
      CoverProblem::Option wiring{FormOf(output, changes)};
      std::map<std::string, std::string> stored = {{output, result_.names[wiring.output]}};
      for (const Operand& operand : program.operands) {
        const std::string& name = operand.tensor.name;
        if (operand.constant) continue;
        wiring.inputs.push_back(FormOf(name, changes));
        stored[name] = result_.names[wiring.inputs.back()];
        option.misplaced += layouts_.Misplaced(name, changes);
        option.last_resort |= !layouts_.InScope(name, changes);
        // An input in another layout than the output says more about the option.
        const std::optional<Layout> layout = layouts_.LayoutOf(name, changes);
        if (layout && (!option.from || option.from == option.to)) option.from = layout;
      }
      for (auto& [own_name, name] : form.tensors) {
        if (const auto found = stored.find(name); found != stored.end()) name = found->second;
      }
      if (program.stages.size() == 1) NoteJoin(program.stages[0], changes, option);
      generated_.emplace_back(result_.options.size(), &fragment);
      Workload& generated = AddOption(form, option, wiring, kGeneratedBackend);
      if (IsDecisive(fragment)) generated.without.merge(InexactImplementations());
      if (HasSumTooLongForLibraries(program, ranges_)) continue;
      for (const std::string& backend : scope_.Libraries()) {
        if (!IsDeviceBackend(backend) && !LibrarySchedules(form.program, backend).empty()) {
          AddOption(form, option, wiring, backend);
          offered_.insert(&fragment);
        }
      }
    }
  }

  void NoteJoin(const Stage& stage, const LayoutChanges& changes, Option option) {
    std::optional<Concatenation> found = AsConcatenation(stage);
    if (!found) return;
    option.kind = Option::Kind::kInPlace;
    Join join{*std::move(found), stage.tensor.type, FormOf(stage.tensor.name, changes)};
    for (const Concatenation::Piece& piece : join.concatenation.pieces) {
      if (constants_.contains(piece.tensor.name)) return;
      join.pieces.push_back(FormOf(piece.tensor.name, changes));
    }
    join.option = std::move(option);
    if (joined_.insert(join.output).second) joins_.push_back(std::move(join));
  }

  Workload& AddOption(const CanonicalForm& form, Option option, const CoverProblem::Option& wiring,
                      const std::string& backend) {
    std::string key = ToString(form.program);
    const auto [entry, is_new] = workloads_.try_emplace({key, backend}, workloads_.size());
    if (is_new) {
      auto [computation, label, sizes, family, kind] = DescribeWorkload(form.program);
      if (option.kind == Option::Kind::kConversion) label = Cat("convert ", sizes);
      result_.workloads.push_back({form.program, std::move(key), family, label, backend,
                                   LayoutText(option), scope_.without, computation});
    }
    option.step = Step{entry->second, form.tensors, form.sizes};
    result_.options.push_back(std::move(option));
    result_.problem.options.push_back(wiring);
    return result_.workloads[entry->second];
  }

  void AddConversion(const std::string& tensor, Layout from, Layout to) {
    const Image& image = *layouts_.Find(tensor);
    const auto changes = [&](Layout layout) {
      return layout == image.layout ? LayoutChanges() : LayoutChanges{{tensor, layout}};
    };
    const CoverProblem::Option wiring{FormOf(tensor, changes(to)), {FormOf(tensor, changes(from))}};
    if (result_.problem.forms[wiring.output].given) return;
    Tensor source = image.StoredAs(from, scope_.block);
    source.name = result_.names[wiring.inputs[0]];
    const Stage plain = MakeStage(tensor, image.tensor.shape, [&](const std::vector<Index>& at) {
      return Read(source, image.PositionIn(from, scope_.block, at));
    });
    Stage stage = image.Storing(plain, to, scope_.block);
    stage.tensor.name = result_.names[wiring.output];
    const Program program{{{source}}, {stage}, {stage.tensor.name}};
    const Option option{.kind = Option::Kind::kConversion,
                        .group = origins_.at(tensor).group,
                        .from = from,
                        .to = to,
                        .misplaced = layouts_.Misplaced(tensor, changes(from)) +
                                     layouts_.Misplaced(tensor, changes(to)),
                        .last_resort = !layouts_.InScope(tensor, changes(from)) ||
                                       !layouts_.InScope(tensor, changes(to))};
    AddOption(Canonicalize(program, ranges_), option, wiring, kGeneratedBackend);
  }

  // Between the layouts in which some option has the tensor.
  void AddConversions() {
    NameSet done;
    for (const std::string& tensor : std::vector(form_tensors_)) {
      const Image* image = layouts_.Find(tensor);
      if (image == nullptr || !done.insert(tensor).second) continue;
      std::vector<Layout> layouts = {image->layout};
      std::ranges::copy_if(kLayouts, std::back_inserter(layouts),
                           [&](Layout layout) { return forms_.contains({tensor, layout}); });
      for (const Layout from : layouts) {
        for (const Layout to : layouts) {
          if (from != to) AddConversion(tensor, from, to);
        }
      }
    }
  }

  // Generated code is a last resort for any stage, or head of one, that a library can compute.
  void MarkLastResorts() {
    NameSet offered;
    for (const Fragment* fragment : offered_) {
      offered.insert(fragment->stages.back().tensor.name);
      offered.insert(graph_.stages[fragment->position].tensor.name);
    }
    const auto is_offered = [&](const Stage& stage) { return offered.contains(stage.tensor.name); };
    for (const auto& [option, fragment] : generated_) {
      result_.options[option].last_resort |=
          fragment->kind == Fragment::Kind::kTail
              ? offered_.contains(fragment)
              : std::ranges::any_of(fragment->stages, is_offered);
    }
  }

  const Program& graph_;
  const SymbolRanges& ranges_;
  const Scope& scope_;
  Alternatives& result_;
  const NameSet constants_;
  const ValueRanges values_;
  const WeightFacts facts_;
  const NameSet decisive_;
  LayoutChoices layouts_;
  FreshNames names_;

  absl::flat_hash_map<std::string, Origin> origins_;
  std::map<int, int> heads_;  // How many were cut from the stage at each position.
  absl::flat_hash_map<std::pair<std::string, std::optional<Layout>>, int> forms_;
  std::vector<std::string> form_tensors_;
  absl::flat_hash_map<std::pair<std::string, std::string>, int> workloads_;
  std::vector<std::pair<size_t, const Fragment*>> generated_;  // Options, and what each computes.
  std::set<const Fragment*> offered_;                          // Those that a library can compute.
  std::vector<Join> joins_;
  std::set<int> joined_;
};

// The stages that depend on constants alone, with those that others read as its outputs.
Program PrepackOf(const Program& graph) {
  const NameSet constants = ConstantTensors(graph);
  auto readers = ReadersOf(graph);
  Program prepack;
  for (const Operand& operand : graph.operands) {
    if (operand.constant) prepack.operands.push_back(operand);
  }
  for (const Stage& stage : graph.stages) {
    const std::string& name = stage.tensor.name;
    if (!constants.contains(name)) continue;
    prepack.stages.push_back(stage);
    const auto runs = [&](int i) { return !constants.contains(graph.stages[i].tensor.name); };
    if (std::ranges::any_of(readers[name], runs)) prepack.outputs.push_back(name);
  }
  return prepack;
}

}  // namespace

void ListPoints(Alternatives& alternatives) {
  alternatives.points.clear();
  std::map<std::pair<int, Sizes>, int> positions;
  std::vector<WeightedSizes> samples;
  for (const Option& option : alternatives.options) {
    samples.push_back(option.step
                          ? SizesOfStep(*option.step, alternatives.dimensions, alternatives.mix)
                          : WeightedSizes());
    if (!option.step) continue;
    for (const auto& [sizes, weight] : samples.back()) positions[{option.step->workload, sizes}];
  }
  for (auto& [point, position] : positions) {
    position = static_cast<int>(alternatives.points.size());
    alternatives.points.push_back({point.first, point.second});
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    Option& option = alternatives.options[i];
    option.points.clear();
    if (!option.step) continue;
    for (const auto& [sizes, weight] : samples[i]) {
      option.points.emplace_back(positions.at({option.step->workload, sizes}), weight);
    }
  }
}

absl::StatusOr<Alternatives> FindAlternatives(const Program& graph, const Dimensions& dimensions,
                                              const Scope& scope, const PassObserver& observer) {
  // The model may have more, for its flow and its conditions. They have no bearing on a plan.
  Dimensions used;
  for (const std::string& symbol : Symbols(graph)) {
    if (!dimensions.contains(symbol)) return BadInput("the dimension ", symbol, " has no range");
    used.emplace(symbol, dimensions.at(symbol));
  }
  const SymbolRanges ranges = RangesOf(used);
  for (const Operand& operand : graph.operands) {
    if (operand.constant && !std::ranges::all_of(operand.tensor.shape, &Extent::is_constant)) {
      return BadInput("the size of the constant ", operand.tensor.name,
                      " varies at run time; give its dimensions one size each with --dim");
    }
  }
  WHET_RETURN_IF_ERROR(Verify(graph, ranges));

  const Program optimized = OptimizeGraph(graph, ranges, observer);
  Alternatives alternatives{.prepack = PrepackOf(optimized),
                            .dimensions = used,
                            .without = scope.without,
                            .threads = scope.threads};
  AlternativeFinder(optimized, ranges, scope, alternatives).Run();
  ListPoints(alternatives);
  return alternatives;
}

}  // namespace whet
