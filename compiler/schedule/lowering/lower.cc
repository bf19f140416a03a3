#include "compiler/schedule/lowering/lower.h"

#include <algorithm>
#include <set>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/legality.h"
#include "compiler/schedule/lowering/attention_nest.h"
#include "compiler/schedule/lowering/guard_nests.h"
#include "compiler/schedule/lowering/paired_nests.h"
#include "compiler/schedule/lowering/regions.h"
#include "compiler/schedule/lowering/storage.h"
#include "compiler/schedule/lowering/streaming.h"
#include "compiler/schedule/packing.h"
#include "compiler/schedule/placement.h"
#include "proto/status.h"

namespace whet {
namespace {

// Whether each `terms` values along `step` follow each other in memory and share their guard.
bool ValuesAreAdjacent(const Program& program, const TensorStrides& strides, const Expr& values,
                       const Var& step, int terms) {
  const Expr& read = Unpadded(values);
  const auto uses_step = [&](const Index& index) { return index.Uses(step); };
  if (read->op != Op::kRead) return false;
  if (values->op == Op::kWhen && std::ranges::any_of(values->indices, uses_step)) return false;
  if (program.FindOperand(read->tensor.name) != nullptr || program.IsOutput(read->tensor.name)) {
    const auto strided = strides.find(read->tensor.name);
    const Index offset = strided == strides.end()
                             ? Flatten(read->indices, read->tensor.shape)
                             : StridedOffset(read->indices, read->tensor.shape, strided->second);
    return FloorMod(step.extent(), terms) == 0 && offset.StrideOf(step) == 1;
  }
  // A temporary may be read past the end of a row, since the weights there are 0. But its rows may
  // have gaps between them.
  return !read->indices.empty() && read->indices.back().StrideOf(step) == 1 &&
         std::ranges::count_if(read->indices, uses_step) == 1;
}

// The axis along which a copy's source is stored, if the copy would have to gather along its last.
std::optional<int> AxisToTranspose(const Stage& copy) {
  const std::vector<Expr> reads = Reads(copy.body);
  if (reads.size() != 1) return std::nullopt;
  const Index offset = Flatten(reads[0]->indices, reads[0]->tensor.shape);
  const std::optional<Index> along_last = offset.StrideOf(copy.axes.back());
  if (along_last == 1 || along_last == 2) return std::nullopt;
  for (int axis = 0; axis < std::ssize(copy.axes); ++axis) {
    const Var& var = copy.axes[axis];
    if (offset.StrideOf(var) == 1 && var.extent() != 1) return axis;
  }
  return std::nullopt;
}

// Nest::of_block. The products that it transforms are the stage before.
std::optional<Expr> TransformOfBlock(const Program& program, const Stage& stage,
                                     const StageRules& rules, const StageSchedule& schedule) {
  if (rules.pinned.empty() || PositionOf(program, stage.tensor.name) == 0) return std::nullopt;
  for (int axis = 0; axis < std::ssize(rules.pinned); ++axis) {
    const int64_t size = TileSize(schedule, axis);
    if (rules.pinned[axis] > 0 && rules.pinned[axis] != size) return std::nullopt;
  }
  const Tensor& products = program.stages[PositionOf(program, stage.tensor.name) - 1].tensor;
  const auto count = [&](const Expr& expr) {
    return std::ranges::count(Reads(expr), products.name,
                              [](const Expr& read) { return read->tensor.name; });
  };
  const int64_t points = count(stage.body);
  Expr node = stage.body;
  while (node->op != Op::kWhen) {
    const auto inner = std::ranges::find(node->operands, points, count);
    if (inner == node->operands.end()) return std::nullopt;
    node = Expr(*inner);
  }
  return std::ssize(Reads(node)) == points ? std::optional(node) : std::nullopt;
}

// Turns one stage and its schedule into a nest, with the packing that it needs.
class NestMaker {
 public:
  NestMaker(Rewritten& rewritten, const TensorStrides& strides, const Stage& stage,
            const StageSchedule& schedule, const Target& target)
      : rewritten_(rewritten),
        strides_(strides),
        target_(target),
        contraction_(AnalyzeContraction(rewritten.program, stage)),
        nest_{stage, schedule} {
    const StageRules rules = rewritten.RulesOf(stage);
    nest_.cut_axis = rules.cut_axis;
    nest_.of_block = TransformOfBlock(rewritten.program, stage, rules, schedule);
  }

  // Appends the nests that pack operands at run time, and then the stage's own.
  absl::Status AppendTo(std::vector<UnplacedNest>& nests, std::set<std::string>& padded) {
    WHET_RETURN_IF_ERROR(CheckStage(contraction_, nest_.schedule));
    LoopSet packed_loops = 0;
    if (contraction_.reduction) {
      const Expr reduction = *contraction_.reduction;
      Expr term = reduction->operands[0];
      for (const Packable& operand : contraction_.packable) {
        if (!contraction_.IsPacked(operand, nest_.schedule)) continue;
        const Packed packed = PackOperand(operand);
        term = ReplaceNode(term, operand.read, packed.read);
        packed_loops |= operand.loops;
        if (operand.constant) {
          padded.insert(packed.stage.tensor.name);
        } else {
          nests.push_back({{packed.stage, CopySchedule(packed.stage)}});
        }
      }
      SplitSteps(reduction, term);
    }
    nests.push_back({std::move(nest_), packed_loops});
    return absl::OkStatus();
  }

 private:
  Packed PackOperand(const Packable& operand) {
    const PackedLayout layout = LayoutFor(contraction_, operand, nest_.schedule, target_);
    Program& program = rewritten_.program;
    const std::string name = UnusedName(program, operand.read->tensor.name + "_packed");
    Packed packed = Pack(contraction_, operand, layout, name);
    if (operand.constant) packed = AddPrepack(operand, std::move(packed));
    // A copy made at run time is listed too, which reserves its name.
    program.operands.push_back({packed.stage.tensor, operand.constant});
    if (&operand == contraction_.Panel(nest_.schedule)) {
      const int64_t bytes =
          ByteSize(operand.read->type) * contraction_.TileElements(operand, nest_.schedule);
      nest_.panel = {packed.read, bytes * contraction_.TermsPerStep(nest_.schedule, target_)};
    }
    return packed;
  }

  // Returns what the nest reads, which is `packed` unless its steps are then sorted.
  Packed AddPrepack(const Packable& operand, Packed packed) {
    const std::string& source = operand.read->tensor.name;
    const auto derived = rewritten_.derived.find(source);
    Program prepack = derived != rewritten_.derived.end()
                          ? derived->second
                          : Program{{*rewritten_.program.FindOperand(source)}};
    prepack.stages.push_back(packed.stage);
    const auto sorted = SortedStepsOf(contraction_, nest_.schedule, target_);
    if (sorted && &operand == &contraction_.packable[contraction_.narrow_product->weights]) {
      const SortedWeights weights =
          SortWeights(*sorted, packed.read, UnusedName(rewritten_.program, source + "_sorted"));
      prepack.stages.insert(prepack.stages.end(), weights.stages.begin(), weights.stages.end());
      packed = {weights.stages.back(), weights.read};
    }
    prepack.outputs = {packed.stage.tensor.name};
    rewritten_.derived[packed.stage.tensor.name] = std::move(prepack);
    return packed;
  }

  StageSchedule CopySchedule(const Stage& copy) const {
    StageSchedule schedule = PlainSchedule(copy, target_);
    schedule.placement = Placement::kInside;
    if (schedule.vector_axis != std::ssize(copy.axes) - 1) return schedule;
    if (const std::optional<int> axis = AxisToTranspose(copy)) {
      schedule.vector_axis = *axis;
      schedule.lanes = NativeLanes(copy.tensor.type, target_);
      schedule.registers.back() = kTransposedVectors;
    } else {
      const int64_t width = copy.tensor.shape.back().constant_term();
      schedule.registers.back() =
          static_cast<int>(std::clamp<int64_t>(width / schedule.lanes, 1, 4));
    }
    return schedule;
  }

  // Gives the reduction the loops that the schedule asks for.
  void SplitSteps(const Expr& reduction, Expr term) {
    const StageSchedule& schedule = nest_.schedule;
    std::vector<Var> vars(contraction_.loops.begin() + contraction_.axis_count,
                          contraction_.loops.end());
    nest_.vector_steps = schedule.vector_axis >= contraction_.axis_count;
    if (nest_.vector_steps) {
      const auto vector = vars.begin() + (schedule.vector_axis - contraction_.axis_count);
      std::rotate(vector, vector + 1, vars.end());
    }
    const Var last = vars.back();
    const int terms = contraction_.TermsPerStep(schedule, target_);
    const Extent count = CeilDiv(last.extent(), terms);
    const Var inner("k", schedule.block > 0 ? schedule.block : count);
    vars.back() = inner;
    for (const Var& var : vars) nest_.steps.push_back({var, var.extent()});
    Index step = terms > 1 ? inner : InTwoStreams(contraction_, schedule, inner);
    if (schedule.block > 0) {
      const Var block("block", Max(CeilDiv(count, schedule.block), 1));
      step = block * schedule.block + inner;
      nest_.block = block;
      nest_.steps.back().count = Min(schedule.block, count - block * schedule.block);
      vars.insert(vars.begin(), block);
    }
    const Substitution first{{{last, step * terms}}};
    if (nest_.panel) nest_.panel->read = Substitute(nest_.panel->read, first);
    term = terms > 1 ? GroupTerms(WithOperands(reduction, {term}), last, step * terms)
                     : Substitute(term, first);
    nest_.reduction = Reduce(reduction->op, vars, term);
    nest_.stage.body = ReplaceNode(nest_.stage.body, reduction, *nest_.reduction);
  }

  // The terms of `whole_sum` that one dot-product instruction takes, from `last` = `first` on.
  Expr GroupTerms(const Expr& whole_sum, const Var& last, const Index& first) {
    const DotInstruction* instruction = contraction_.Dot(nest_.schedule, target_);
    const int terms = instruction->terms;
    const SumOfProducts products = *DotFactors(whole_sum);
    const Expr& values = Uncast(products.data);
    const Expr& weights = Uncast(products.weights);
    DotTerm dot{instruction,
                {},
                ValuesAreAdjacent(rewritten_.program, strides_, values, last, terms),
                Substitute(weights, {{{last, first}}}),
                SortedStepsOf(contraction_, nest_.schedule, target_)};
    const bool whole = FloorMod(last.extent(), terms) == 0;
    Expr sum = Literal(Type::kI32, 0);
    for (int i = 0; i < terms; ++i) {
      const Substitution at{{{last, first + i}}};
      const Index room = whole || i == 0 ? 0 : last.extent() - 1 - first - i;
      dot.values.push_back(When({room}, Substitute(values, at), Literal(values->type, 0)));
      sum = sum + Cast(Type::kI32, dot.values.back()) * Cast(Type::kI32, Substitute(weights, at));
    }
    nest_.dot = std::move(dot);
    return sum;
  }

  Rewritten& rewritten_;
  const TensorStrides& strides_;
  const Target& target_;
  const Contraction contraction_;
  Nest nest_;
};

// Appends a nest that packs none of its operands.
absl::Status AppendUnpacked(const Stage& stage, const StageSchedule& schedule, const Target& target,
                            std::vector<UnplacedNest>& nests) {
  Rewritten without_constants;
  std::set<std::string> padded;
  return NestMaker(without_constants, {}, stage, schedule, target).AppendTo(nests, padded);
}

// Appends a stage's nest, after those that scale its rows if it takes pairs.
absl::Status AppendStage(Rewritten& rewritten, const TensorStrides& strides, const Stage& stage,
                         const StageSchedule& schedule, const Target& target,
                         std::vector<UnplacedNest>& nests, std::set<std::string>& padded) {
  const auto append = [&](const StageSchedule& loops) {
    return NestMaker(rewritten, strides, stage, loops, target).AppendTo(nests, padded);
  };
  const std::optional<Pairing> pairing = rewritten.RulesOf(stage).pairing;
  if (!pairing) return append(schedule);
  const Contraction contraction = AnalyzeContraction(rewritten.program, stage);
  WHET_RETURN_IF_ERROR(CheckStage(contraction, schedule));
  if (!PairedAxes(contraction, *pairing).ArePairedBy(schedule)) return append(schedule);
  const PairedNests paired(rewritten.program, stage, *pairing, schedule);
  for (const auto& [each, loops] : paired.RowStages(target)) {
    WHET_RETURN_IF_ERROR(AppendUnpacked(each, loops, target, nests));
  }
  WHET_RETURN_IF_ERROR(append(paired.schedule()));
  paired.Complete(nests.back());
  return absl::OkStatus();
}

absl::Status AppendTests(const Guard& guard, const Target& target,
                         std::vector<UnplacedNest>& nests) {
  for (const Stage& test : guard.tests) {
    WHET_RETURN_IF_ERROR(AppendUnpacked(test, TestSchedule(test, target), target, nests));
  }
  return absl::OkStatus();
}

absl::Status AttachFallback(const Guard& guard, const Target& target, Nest& nest) {
  std::vector<UnplacedNest> made;
  WHET_RETURN_IF_ERROR(AppendUnpacked(guard.plain, FallbackSchedule(guard, target), target, made));
  nest.fallback = std::make_shared<Nest>(std::move(made.back().nest));
  nest.fallback->only_where = guard.fails;
  return absl::OkStatus();
}

std::vector<LoweredArgument> ListArguments(const Rewritten& rewritten,
                                           const std::vector<Pass>& passes,
                                           const std::set<std::string>& padded) {
  std::set<std::string> given;
  for (const Pass& pass : passes) {
    for (const Nest& nest : pass.nests) {
      for (const Expr& read : Reads(nest)) given.insert(read->tensor.name);
    }
  }
  for (const Pass& pass : passes) {
    for (const Nest& nest : pass.nests) given.erase(nest.stage.tensor.name);
  }
  std::vector<LoweredArgument> arguments;
  for (const Operand& operand : rewritten.program.operands) {
    const std::string& name = operand.tensor.name;
    if (!given.contains(name)) continue;
    arguments.push_back({operand.tensor, std::nullopt, padded.contains(name)});
    if (rewritten.derived.contains(name)) arguments.back().prepack = rewritten.derived.at(name);
  }
  for (const std::string& output : rewritten.program.outputs) {
    arguments.push_back({rewritten.program.FindStage(output)->tensor});
  }
  return arguments;
}

}  // namespace

std::vector<Expr> Reads(const Nest& nest) {
  std::vector<Expr> reads = Reads(nest.stage.body);
  if (const std::optional<PairedTerms>& terms = nest.paired) {
    reads.insert(reads.end(), {terms->value, terms->row_surplus, terms->column_surplus, terms->unit,
                               terms->margin, terms->need});
  }
  if (nest.only_where) std::ranges::copy(Reads(*nest.only_where), std::back_inserter(reads));
  if (nest.fallback) std::ranges::copy(Reads(*nest.fallback), std::back_inserter(reads));
  return reads;
}

StageSchedule PlainSchedule(const Stage& stage, const Target& target) {
  const int axes = static_cast<int>(stage.axes.size());
  StageSchedule schedule = ScalarSchedule(axes);
  if (axes == 0 || stage.tensor.shape.back() == 1) return schedule;
  schedule.vector_axis = axes - 1;
  schedule.lanes = LanesFor(stage.tensor.shape.back(), NativeLanes(stage.tensor.type, target));
  return schedule;
}

absl::StatusOr<Lowered> Lower(const Program& workload, const Schedule& schedule,
                              const Target& target, const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(const TensorStrides strides, AxisStrides(workload, row_strides));
  const Implementation* implementation = FindImplementation(schedule.implementation);
  std::optional<Rewritten> rewritten;
  if (schedule.IsGenerated() && implementation != nullptr) {
    rewritten = implementation->rewrite(workload);
  }
  if (!rewritten || rewritten->program.stages.size() != schedule.stages.size()) {
    return BadInput("the schedule is not one for this workload");
  }
  const StageGraph graph(rewritten->program, rewritten->bonds);
  WHET_RETURN_IF_ERROR(graph.Hosts(schedule.stages).status());
  WHET_RETURN_IF_ERROR(CheckGuards(*rewritten, schedule.stages));
  const std::vector<StageSchedule> placed = KeepInputsOfGuards(*rewritten, schedule.stages);
  WHET_ASSIGN_OR_RETURN(const std::vector<int> hosts, graph.Hosts(placed));
  const std::vector<Stage> stages = InlinePlaced(rewritten->program, placed).stages;
  std::vector<Guard> guards;
  for (const Guard& guard : rewritten->guards) {
    guards.push_back(InlineIntoGuard(guard, stages, placed));
  }

  Lowered lowered;
  std::set<std::string> padded;
  std::vector<std::vector<UnplacedNest>> hosted(stages.size());
  auto guard = guards.begin();
  for (int i = 0; i < std::ssize(stages); ++i) {
    const std::string& name = stages[i].tensor.name;
    if (guard != guards.end() && guard->first == name) {
      // Tests share the cache tiles that read their data anyway, if their results can stay there.
      const int host = hosts[PositionOf(rewritten->program, guard->plain.tensor.name)];
      std::vector<UnplacedNest> apart;
      WHET_RETURN_IF_ERROR(AppendTests(*guard, target, hosts[i] == host ? hosted[host] : apart));
      if (!apart.empty()) lowered.passes.push_back(InferRegions(std::move(apart)));
    }
    if (hosts[i] < 0) continue;
    if (const auto attention = rewritten->RulesOf(stages[i]).attention) {
      WHET_RETURN_IF_ERROR(LowerAttention(stages[i], attention, placed[i], lowered));
      continue;
    }
    std::vector<UnplacedNest>& nests = hosted[hosts[i]];
    WHET_RETURN_IF_ERROR(
        AppendStage(*rewritten, strides, stages[i], placed[i], target, nests, padded));
    if (guard != guards.end() && guard->plain.tensor.name == name) {
      WHET_RETURN_IF_ERROR(AttachFallback(*guard++, target, nests.back().nest));
    }
    if (hosts[i] == i) lowered.passes.push_back(InferRegions(std::move(nests)));
  }
  lowered.arguments = ListArguments(*rewritten, lowered.passes, padded);
  for (LoweredArgument& argument : lowered.arguments) {
    if (strides.contains(argument.tensor.name)) argument.strides = strides.at(argument.tensor.name);
  }
  AssignStorage(lowered);
  return lowered;
}

}  // namespace whet
