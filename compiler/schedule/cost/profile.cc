#include "compiler/schedule/cost/profile.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "compiler/schedule/remainders.h"
#include "compiler/schedule/segments.h"

namespace whet {
namespace {

double OperationCost(const ExprNode& node) {
  constexpr double kCallPerVector = 600;  // Into the C library, or a division of integers.
  switch (node.op) {
    case Op::kLiteral:
    case Op::kRead:
    case Op::kWhen:
      return 0;
    case Op::kLookup:
    case Op::kSqrt:
      return 10;
    case Op::kDiv:
      return IsFloat(node.type)                     ? 10
             : node.operands[1]->op == Op::kLiteral ? 4
                                                    : kCallPerVector / 4;
    case Op::kExp:
    case Op::kExpm1:
    case Op::kLog:
    case Op::kLog1p:
    case Op::kTanh:
    case Op::kAtan:
    case Op::kErf:
    case Op::kErfc:
    case Op::kSin:
    case Op::kCos:
      return node.type == Type::kF32 ? 18 : kCallPerVector;
    case Op::kTan:
    case Op::kPow:
    case Op::kRem:
      return kCallPerVector;
    default:
      return 1;
  }
}

constexpr double kBranchCost = 8;
constexpr double kChoiceCost = 2;

class Profiler {
 public:
  Profiler(const Program& program, int position, const StageRules& rules, const Sizes& sizes)
      : program_(program), stage_(program.stages[position]), rules_(rules), sizes_(sizes) {
    numbers_.symbols = {sizes.begin(), sizes.end()};
    profile_.contraction = AnalyzeContraction(program, stage_);
    profile_.attention = rules.attention;
    if (rules.attention) profile_.contraction.packable.clear();
    for (const Var& var : loops()) {
      profile_.extents.push_back(Size(var.extent()));
      profile_.divisors.push_back(var.extent().is_constant() ? 0 : KnownDivisor(var.extent()));
    }
  }

  StageProfile Run(const Target& target) {
    const std::optional<Expr>& reduction = profile_.contraction.reduction;
    const Type type = reduction ? (*reduction)->type : stage_.tensor.type;
    // Terms that are only widened to be added fill their own vectors, and each sum takes two.
    const Expr& term = reduction ? (*reduction)->operands[0] : stage_.body;
    const bool widens = reduction && term->op == Op::kCast && term->operands[0]->type == Type::kF32;
    profile_.lanes = NativeLanes(widens ? Type::kF32 : type, target);
    // So do bytes that are widened to i16 and no further.
    const auto is_wide = [](const Expr& node) { return ByteSize(node->type) > 2; };
    if (!reduction && type == Type::kI16 && !AnyNode(stage_.body, is_wide)) profile_.lanes *= 2;

    std::vector<Expr> nodes;
    Visit(stage_.body, [&](const Expr& node) {
      nodes.push_back(node);
      LoopSet set = LoopsIn(node->indices) & ~AxesOfBlock(node);
      for (const Expr& operand : node->operands) set |= uses_[operand.get()].loops;
      for (const Var& var : node->vars) set &= ~LoopsIn({var});
      if (node->op == Op::kLookup)
        looked_up_.emplace(node->vars[0], uses_[node->operands[0].get()].loops);
      uses_[node.get()].loops = set;
    });
    uses_[stage_.body.get()].times = 1;
    for (const Expr& node : std::views::reverse(nodes)) Count(node);

    Access store = Describe(stage_.tensor, {stage_.axes.begin(), stage_.axes.end()});
    store.store = true;
    profile_.accesses.push_back(std::move(store));
    if (rules_.pairing) profile_.paired.emplace(profile_.contraction, *rules_.pairing);
    if (const std::optional<int> axis = rules_.cut_axis) {
      profile_.cut_axis = axis;
      for (const Segment& segment : Segments(stage_, *axis)) {
        ++profile_.segments[static_cast<double>(segment.end - segment.begin)];
      }
      for (Access& access : profile_.accesses) access.guard_loops &= ~(LoopSet{1} << *axis);
    }
    return std::move(profile_);
  }

 private:
  struct Use {
    LoopSet loops = 0;
    LoopSet guard_loops = 0;
    double times = 0;  // Per value of its loops.
  };

  const std::vector<Var>& loops() const { return profile_.contraction.loops; }
  double Size(const Extent& extent) const {
    return std::max(1.0, static_cast<double>(extent.Evaluate(sizes_)));
  }

  LoopSet LoopsIn(const std::vector<Index>& indices) const {
    return profile_.contraction.LoopsOf(VarsOf(indices));
  }

  // The axes along which all of a pinned register tile reads one element.
  LoopSet AxesOfBlock(const Expr& node) const {
    LoopSet axes = 0;
    for (size_t axis = 0; node->op == Op::kRead && axis < rules_.pinned.size(); ++axis) {
      const int size = rules_.pinned[axis];
      if (size > 1 && std::ranges::count(node->indices, FloorDiv(stage_.axes[axis], size)) > 0) {
        axes |= LoopSet{1} << axis;
      }
    }
    return axes;
  }

  // Requires that all the node's users have been counted.
  void Count(const Expr& node) {
    const Use use = uses_[node.get()];
    const std::optional<Expr>& reduction = profile_.contraction.reduction;
    const bool is_main = reduction && node.get() == reduction->get();
    double times = use.times;
    if (IsReduction(node->op) && !is_main) {
      for (const Var& var : node->vars) times *= Size(var.extent());
    }
    // A pinned register tile takes every branch of its conditions.
    if (node->op == Op::kWhen && node->operands[1]->op != Op::kLiteral && rules_.pinned.empty()) {
      times /= 2;
    }
    for (const Expr& operand : node->operands) {
      Use& inner = uses_[operand.get()];
      inner.times = std::max(inner.times, times);
      inner.guard_loops |= use.guard_loops | (node->op == Op::kWhen ? LoopsIn(node->indices) : 0);
    }
    if (node->op == Op::kRead) return CountRead(node, use);
    const bool fused = reduction && IsSumOfProducts(*reduction) && IsFloat(node->type) &&
                       node.get() == (*reduction)->operands[0].get();
    if (is_main || fused) return;
    std::vector<Work>& work = profile_.work;
    auto same = std::ranges::find(work, use.loops, &Work::loops);
    if (same == work.end()) same = work.insert(same, {use.loops, InReduction(use.loops), 0});
    same->cost += times * (node->op == Op::kWhen ? CostOfChoice(node, same->in_reduction)
                                                 : OperationCost(*node));
  }

  // Inside a reduction a choice is a branch each step. Outside, it mostly folds away or hides
  // behind other work, unless choosing is what the stage does.
  double CostOfChoice(const Expr& when, bool in_reduction) const {
    if (Unpadded(when)->op == Op::kRead || rules_.cut_axis || !rules_.pinned.empty()) return 0;
    if (in_reduction) return kBranchCost;
    return stage_.body->op == Op::kWhen ? kChoiceCost : 0;
  }

  bool InReduction(LoopSet set) const { return set >> profile_.axis_count() != 0; }

  void CountRead(const Expr& read, const Use& use) {
    Access access = Describe(read->tensor, read->indices);
    access.copies = use.times;
    access.guard_loops = use.guard_loops;
    access.in_reduction = InReduction(access.loops);
    access.constant = IsConstantRead(program_, read);
    if (const Stage* producer = program_.FindStage(read->tensor.name)) {
      access.producer = static_cast<int>(producer - program_.stages.data());
    }
    const std::vector<Packable>& packable = profile_.contraction.packable;
    for (int i = 0; i < std::ssize(packable); ++i) {
      if (packable[i].read.get() == read.get()) access.packable = i;
    }
    for (size_t i = 0; i < merged_.size(); ++i) {
      if (Merge(read, merged_[i], profile_.accesses[i])) {
        profile_.accesses[i].copies += access.copies;
        return;
      }
    }
    merged_.push_back({read});
    profile_.accesses.push_back(std::move(access));
  }

  // The reads of one access: the first, and by index how far the others lie below and above it.
  struct MergedReads {
    Expr first;
    std::vector<std::pair<int64_t, int64_t>> reach;
  };

  // Widens `access` to cover `read`, if that is a fixed distance from the access's first read.
  static bool Merge(const Expr& read, MergedReads& reads, Access& access) {
    if (read->tensor.name != reads.first->tensor.name || access.packable >= 0) return false;
    std::vector<int64_t> distances;
    for (size_t i = 0; i < read->indices.size(); ++i) {
      const auto distance = (read->indices[i] - reads.first->indices[i]).AsConstant();
      if (!distance) return false;
      distances.push_back(*distance);
    }
    reads.reach.resize(distances.size());
    for (size_t i = 0; i < distances.size(); ++i) {
      auto& [lowest, highest] = reads.reach[i];
      lowest = std::min(lowest, distances[i]);
      highest = std::max(highest, distances[i]);
      double& spread = access.dimensions[i].spread;
      spread = std::max(spread, static_cast<double>(highest - lowest));
    }
    return true;
  }

  void AddSlopes(const Index& index, double scale, Access::Dimension& dimension) const {
    for (const Index::Term& term : index.terms()) {
      const double slope = scale * std::abs(static_cast<double>(term.coefficient));
      const Atom& atom = *term.factors[0];
      const auto loop = std::ranges::find(loops(), atom.id, &Var::id);
      const bool by_constant = term.factors.size() == 1 && atom.b.is_constant();
      const auto divisor = static_cast<double>(atom.b.constant_term());
      if (term.factors.size() == 1 && loop != loops().end()) {
        dimension.slopes.emplace_back(loop - loops().begin(), slope);
      } else if (by_constant && atom.kind == Atom::Kind::kDiv) {
        AddSlopes(atom.a, slope / divisor, dimension);
      } else if (by_constant && atom.kind != Atom::Kind::kVar) {
        AddSlopes(atom.a, slope, dimension);
      } else if (atom.kind == Atom::Kind::kVar && looked_up_.contains(Var(term.factors[0]))) {
        // Each position is taken to name another row.
        for (int each = 0; each < std::ssize(loops()); ++each) {
          if (Contains(looked_up_.at(Var(term.factors[0])), each))
            dimension.slopes.emplace_back(each, slope);
        }
      } else {
        dimension.spread = dimension.extent;
      }
    }
  }

  bool AdjacentInVectors(const Index& offset, const Var& var) const {
    const Var vector("vector", CeilDiv(var.extent(), profile_.lanes));
    const Var lane("lane", profile_.lanes);
    return Substitute(offset, {{{var, vector * profile_.lanes + lane}}}).StrideOf(lane) == 1;
  }

  Access Describe(const Tensor& tensor, const std::vector<Index>& indices) const {
    Access access{.bytes = ByteSize(tensor.type), .loops = LoopsIn(indices)};
    for (size_t i = 0; i < indices.size(); ++i) {
      access.dimensions.push_back({Size(tensor.shape[i])});
      AddSlopes(Substitute(indices[i], numbers_), 1, access.dimensions.back());
    }
    const Index offset = Substitute(Flatten(indices, tensor.shape), numbers_);
    LoopSet by_lookup = 0;
    for (const auto& [var, set] : looked_up_) by_lookup |= offset.Uses(var) ? set : 0;
    access.loops |= by_lookup;
    for (int loop = 0; loop < std::ssize(loops()); ++loop) {
      const Var& var = loops()[loop];
      std::optional<Index> stride = offset.StrideOf(var);
      if (!stride && loop < profile_.axis_count() && indices.back().Uses(var) &&
          AdjacentInVectors(offset, var)) {
        stride = 1;
      }
      const bool regular = stride && stride->is_constant() && !Contains(by_lookup, loop);
      access.strides.push_back(regular ? stride->constant_term() : Access::kIrregular);
    }
    return access;
  }

  const Program& program_;
  const Stage& stage_;
  const StageRules& rules_;
  const Sizes& sizes_;
  Substitution numbers_;
  StageProfile profile_;
  absl::flat_hash_map<const ExprNode*, Use> uses_;
  std::map<Var, LoopSet> looked_up_;  // The loops that each lookup's position depends on.
  std::vector<MergedReads> merged_;   // One for each access.
};

}  // namespace

double Access::Dimension::Width(const PerLoop& cover) const {
  double distance = spread;
  for (const auto& [loop, slope] : slopes) distance += slope * (cover[loop] - 1);
  return std::min(extent, std::floor(distance) + 1);
}

StageProfile ProfileStage(const Program& program, int position, const StageRules& rules,
                          const Sizes& sizes, const Target& target) {
  return Profiler(program, position, rules, sizes).Run(target);
}

}  // namespace whet
