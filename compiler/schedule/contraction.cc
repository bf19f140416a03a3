#include "compiler/schedule/contraction.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/container/flat_hash_set.h"

namespace whet {
namespace {

// Longer than any convolution's window.
constexpr int64_t kLongAxis = 16;

// The nodes that are evaluated whenever `expr` is, and exactly once then.
std::vector<Expr> UnguardedNodes(const Expr& expr) {
  std::vector<Expr> nodes;
  absl::flat_hash_set<const ExprNode*> seen;
  const std::function<void(const Expr&)> visit = [&](const Expr& node) {
    if (!seen.insert(node.get()).second) return;
    nodes.push_back(node);
    if (node->op == Op::kWhen || node->op == Op::kLookup || IsReduction(node->op)) return;
    std::ranges::for_each(node->operands, std::cref(visit));
  };
  visit(expr);
  return nodes;
}

// An extent's value if every symbol had a medium size, which is enough to tell long from short.
double NominalSize(const Extent& extent) {
  return static_cast<double>(ValueWithSymbolsAt(extent, 64));
}

std::optional<Packable> AsPackable(const Program& program, const Contraction& contraction,
                                   const Expr& read) {
  const LoopSet loops = contraction.LoopsOf(FreeVars(read));
  if (loops >> contraction.axis_count == 0) return std::nullopt;

  Extent size = 1;
  for (int loop = 0; loop < static_cast<int>(contraction.loops.size()); ++loop) {
    if (Contains(loops, loop)) size = size * contraction.loops[loop].extent();
  }
  const Extent original = ElementCount(read->tensor.shape);
  if (size == 0 || NominalSize(size) > 2 * NominalSize(original)) return std::nullopt;
  const bool fixed = std::ranges::none_of(read->indices, HasSymbol) && size.is_constant() &&
                     original.is_constant();
  return Packable{read, loops, fixed && IsConstantRead(program, read)};
}

std::optional<NarrowProduct> AsNarrowProduct(const Program& program, const Contraction& contraction,
                                             const Expr& reduction) {
  const std::optional<SumOfProducts> products = DotFactors(reduction);
  if (!products) return std::nullopt;
  const auto dot = std::ranges::find_if(DotInstructions(), [&](const DotInstruction& each) {
    return products->Widens(each.values, each.weights);
  });
  const auto weights = std::ranges::find(contraction.packable, Uncast(products->weights).get(),
                                         [](const Packable& each) { return each.read.get(); });
  if (dot == DotInstructions().end() || weights == contraction.packable.end()) return std::nullopt;
  const Expr& values = Uncast(products->data);
  return NarrowProduct{
      values, contraction.LoopsOf(FreeVars(values)),
      static_cast<int>(weights - contraction.packable.begin()), dot->terms,
      weights->constant && program.FindOperand(weights->read->tensor.name)->mostly_small};
}

}  // namespace

std::optional<Expr> MainReduction(const Expr& body) {
  for (const Expr& node : UnguardedNodes(body)) {
    if (IsReduction(node->op)) return node;
  }
  return std::nullopt;
}

std::optional<SumOfProducts> DotFactors(const Expr& sum) {
  return AsSumOfProducts(sum, [](const Expr& factor) { return Uncast(factor)->type == Type::kI8; });
}

std::vector<Var> LoopOrder(const Expr& reduction) {
  std::vector<Var> vars = reduction->vars;
  const auto length = [](const Var& var) { return NominalSize(var.extent()); };
  const auto longest = std::ranges::max_element(vars, {}, length);
  if (length(*longest) >= kLongAxis && length(vars.back()) < kLongAxis) {
    std::rotate(longest, longest + 1, vars.end());
  }
  return vars;
}

bool IsConstantRead(const Program& program, const Expr& expr) {
  const Operand* operand = expr->op == Op::kRead ? program.FindOperand(expr->tensor.name) : nullptr;
  return operand != nullptr && operand->constant;
}

Expr ReplaceNode(const Expr& body, const Expr& old, const Expr& replacement) {
  // Nothing under `old` changes, so Rewrite hands it over as the same node.
  return Rewrite(body,
                 [&](const Expr& node) { return node.get() == old.get() ? replacement : node; });
}

LoopSet Contraction::LoopsOf(const std::set<Var>& used) const {
  LoopSet set = 0;
  for (size_t loop = 0; loop < loops.size(); ++loop) {
    if (used.contains(loops[loop])) set |= LoopSet{1} << loop;
  }
  return set;
}

bool Contraction::IsPacked(const Packable& operand, const StageSchedule& schedule) const {
  if (schedule.vector_axis < 0 || schedule.vector_axis >= axis_count) return false;
  return operand.constant || (schedule.pack && Contains(operand.loops, schedule.vector_axis));
}

const DotInstruction* Contraction::Dot(const StageSchedule& schedule, const Target& target) const {
  if (!narrow_product) return nullptr;
  const Packable& weights = packable[narrow_product->weights];
  const DotInstruction* dot = FindDot(target, narrow_product->values->type, weights.read->type);
  const bool fits = dot != nullptr && schedule.lanes == dot->lanes && IsPacked(weights, schedule) &&
                    Contains(weights.loops, schedule.vector_axis) &&
                    Contains(weights.loops, static_cast<int>(loops.size()) - 1) &&
                    !Contains(narrow_product->value_loops, schedule.vector_axis);
  return fits ? dot : nullptr;
}

const Packable* Contraction::Panel(const StageSchedule& schedule) const {
  const auto found = std::ranges::find_if(packable, [&](const Packable& operand) {
    return operand.constant && IsPacked(operand, schedule) &&
           Contains(operand.loops, schedule.vector_axis);
  });
  return found == packable.end() ? nullptr : &*found;
}

int64_t Contraction::TileElements(const Packable& operand, const StageSchedule& schedule) const {
  int64_t elements = 1;
  for (int axis = 0; axis < axis_count; ++axis) {
    if (Contains(operand.loops, axis)) elements *= TileSize(schedule, axis);
  }
  return elements;
}

StageSchedule ScalarSchedule(int axes) {
  StageSchedule schedule{.registers = std::vector(axes, 1), .tile = std::vector(axes, 0)};
  schedule.order.resize(axes);
  std::iota(schedule.order.begin(), schedule.order.end(), 0);
  schedule.tile_order = schedule.order;
  return schedule;
}

int NativeLanes(Type type, const Target& target) {
  return target.vector_bytes() / std::max(4, ByteSize(type));
}

int LanesFor(const Extent& extent, int lanes) {
  const int64_t width = extent.AsConstant().value_or(lanes);
  while (lanes > 2 && lanes >= 2 * width) lanes /= 2;
  return lanes;
}

Contraction AnalyzeContraction(const Program& program, const Stage& stage) {
  Contraction contraction{MainReduction(stage.body), stage.axes,
                          static_cast<int>(stage.axes.size())};
  if (!contraction.reduction) return contraction;
  const Expr reduction = *contraction.reduction;
  for (const Var& var : LoopOrder(reduction)) contraction.loops.push_back(var);
  for (const Expr& node : UnguardedNodes(reduction->operands[0])) {
    if (node->op != Op::kRead) continue;
    if (const std::optional<Packable> packable = AsPackable(program, contraction, node)) {
      contraction.packable.push_back(*packable);
    }
  }
  contraction.narrow_product = AsNarrowProduct(program, contraction, reduction);
  return contraction;
}

}  // namespace whet
