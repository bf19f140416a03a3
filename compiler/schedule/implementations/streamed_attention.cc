#include "compiler/schedule/implementations/streamed_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <ranges>
#include <set>
#include <utility>

#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet {
namespace {

using NodePairs = std::set<std::pair<const ExprNode*, const ExprNode*>>;

// False for any two expressions that bind variables.
bool SameElement(const Expr& a, const Expr& b, NodePairs& seen) {
  if (!seen.emplace(a.get(), b.get()).second) return true;
  return a->op == b->op && a->type == b->type && a->vars.empty() && a->indices == b->indices &&
         a->tensor == b->tensor && a->integer == b->integer &&
         std::bit_cast<uint64_t>(a->real) == std::bit_cast<uint64_t>(b->real) &&
         std::ranges::equal(a->operands, b->operands,
                            [&](const Expr& x, const Expr& y) { return SameElement(x, y, seen); });
}

bool SameElement(const Expr& a, const Expr& b) {
  NodePairs seen;
  return SameElement(a, b, seen);
}

// Whether `reduction` takes `term` at each value of `key`.
bool ReducesOverKeys(const Expr& reduction, const Var& key, const Expr& term) {
  return reduction->vars.size() == 1 && reduction->vars[0].extent() == key.extent() &&
         SameElement(Substitute(reduction->operands[0], {{{reduction->vars[0], key}}}), term);
}

bool HasNode(const Expr& expr, const Expr& wanted) {
  return AnyNode(expr, [&](const Expr& node) { return node.get() == wanted.get(); });
}

bool IsSafeEverywhere(const Expr& expr) {
  return !AnyNode(expr, [](const Expr& node) {
    for (size_t i = 0; node->op == Op::kRead && i < node->indices.size(); ++i) {
      const Index& index = node->indices[i];
      if (!ProveNonNegative(index) || !ProveNonNegative(node->tensor.shape[i] - 1 - index)) {
        return true;
      }
    }
    return !node->vars.empty();
  });
}

// `score` with both sides evaluated, where that is safe, in each choice that has `read` under it.
Expr WithoutGuards(const Expr& score, const Expr& read) {
  return Rewrite(score, [&](const Expr& node) {
    if (node->op != Op::kWhen || !HasNode(node, read) || !IsSafeEverywhere(node)) return node;
    return Select(When(node->indices, Literal(Type::kBool, 1), Literal(Type::kBool, 0)),
                  node->operands[0], node->operands[1]);
  });
}

// Whether `node` is at its greatest, or is NaN, at an end of any range that `product` moves in. An
// infinite factor gives NaN in the middle, which the ends show only if nothing `saturates` later.
bool IsMonotonicIn(const Expr& node, const Expr& product, bool saturates = false) {
  if (node.get() == product.get()) return true;
  const std::vector<Expr>& parts = node->operands;
  const auto leads_on = [&](const Expr& part) { return HasNode(part, product); };
  if (std::ranges::count_if(parts, leads_on) != 1) return false;
  const auto next = std::ranges::find_if(parts, leads_on);
  const bool first = next == parts.begin();
  switch (node->op) {
    case Op::kMul:
    case Op::kDiv: {
      const Expr& factor = parts[first ? 1 : 0];
      const bool ordinary = factor->op == Op::kLiteral && std::isnormal(factor->real);
      return (first || node->op == Op::kMul) && (ordinary || !saturates) &&
             IsMonotonicIn(*next, product, saturates);
    }
    case Op::kSelect:
      return !first && IsMonotonicIn(*next, product, saturates);
    case Op::kAdd:
    case Op::kSub:
    case Op::kNeg:
    case Op::kTanh:
      return IsMonotonicIn(*next, product, saturates || node->op == Op::kTanh);
    default:
      return false;
  }
}

// Whether a vector of `expr` along `var` is read without a gather.
bool IsReadInVectors(const Expr& expr, const Var& var) {
  return std::ranges::all_of(Reads(expr), [&](const Expr& read) {
    const Index offset = Flatten(read->indices, read->tensor.shape);
    return !offset.Uses(var) || offset.StrideOf(var) == 1;
  });
}

bool IsFloatProduct(const std::optional<Expr>& sum) {
  return sum && IsSumOfProducts(*sum) && (*sum)->type == Type::kF32 && (*sum)->vars.size() == 1;
}

// Reads the parts of an attention from the last stage of a program, in which every stage that can
// be inlined has been.
class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Program& program)
      : program_(program), stage_(program.stages.back()) {}

  // `sum` is the stage's reduction, and the weights are its factor at `position`.
  std::optional<Attention> Match(const Expr& sum, int position) {
    const Var& key = sum->vars[0];
    const Expr& values = sum->operands[0]->operands[1 - position];
    const Weights weights = Unwrap(sum->operands[0]->operands[position]);
    const Expr& power = weights.power;
    if (power->op != Op::kExp || power->operands[0]->op != Op::kSub) return std::nullopt;
    const Expr& written_score = power->operands[0]->operands[0];
    const Expr highest = Defined(power->operands[0]->operands[1]);
    if (highest->op != Op::kMaxOf || !ReducesOverKeys(highest, key, written_score))
      return std::nullopt;
    const std::optional<Expr> score = WithProduct(written_score, key);
    const std::optional<Expr> product = score ? MainReduction(*score) : std::nullopt;
    if (!IsFloatProduct(product)) return std::nullopt;

    const Expr plain_sum = Reduce(Op::kSum, {key}, power * values);
    std::optional<Expr> total;
    const std::optional<Expr> scaled = Scaled(plain_sum, weights, total);
    if (!scaled) return std::nullopt;
    const Expr result = WithTotal(ReplaceNode(stage_.body, sum, *scaled), plain_sum, total);
    std::vector<Expr> factors = (*product)->operands[0]->operands;
    if (FreeVars(factors[0]).contains(key)) std::swap(factors[0], factors[1]);
    if (!total || FreeVars(factors[0]).contains(key)) return std::nullopt;
    const Expr unknown = Literal(Type::kF32, 0);
    return WithAxes(
        {.key = key,
         .feature = (*product)->vars[0],
         .queries = factors[0],
         .keys = factors[1],
         .values = values,
         .product = *product,
         .score = *score,
         .total = *total,
         .sum = plain_sum,
         .result = result,
         .clears_nan = weights.clears_nan,
         .may_hide_keys = IsMonotonicIn(*score, *product) &&
                          FreeVars(ReplaceNode(*score, *product, unknown)).contains(key)});
  }

  // The stages whose work the attention does.
  const std::set<std::string>& absorbed() const { return absorbed_; }

 private:
  struct Weights {
    Expr power;
    std::optional<Expr> quotient;  // Of the power and its row's total, if that is inside the sum.
    bool clears_nan = false;
  };

  // PyTorch writes its softmax as select(p != p, 0, p).
  static Weights Unwrap(const Expr& weights) {
    const std::vector<Expr>& parts = weights->operands;
    const auto tests_for_nan = [&](const Expr& test) {
      return test->op == Op::kNot && test->operands[0]->op == Op::kEq &&
             std::ranges::all_of(test->operands[0]->operands,
                                 [&](const Expr& side) { return SameElement(side, parts[2]); });
    };
    const bool clears =
        weights->op == Op::kSelect && IsLiteral(parts[1], 0) && tests_for_nan(parts[0]);
    const Expr& inner = clears ? parts[2] : weights;
    if (inner->op != Op::kMul && inner->op != Op::kDiv) return {weights};
    return {inner->operands[0], inner, clears};
  }

  // The element that `expr` reads, if that is of a stage; otherwise `expr`.
  Expr Peek(const Expr& expr) const {
    const Stage* stage = expr->op == Op::kRead ? program_.FindStage(expr->tensor.name) : nullptr;
    return stage != nullptr ? ElementAt(*stage, expr->indices) : expr;
  }

  Expr Defined(const Expr& expr) {
    if (expr->op == Op::kRead) absorbed_.insert(expr->tensor.name);
    return Peek(expr);
  }

  // `score` with the product of queries and keys written out, as its only reduction.
  std::optional<Expr> WithProduct(const Expr& score, const Var& key) {
    for (const Expr& read : Reads(score)) {
      if (!FreeVars(read).contains(key) || !IsFloatProduct(MainReduction(Peek(read)))) continue;
      const Expr whole = ReplaceNode(WithoutGuards(score, read), read, Defined(read));
      int reductions = 0;
      Visit(whole, [&](const Expr& node) { reductions += IsReduction(node->op) ? 1 : 0; });
      return reductions == 1 ? std::optional(whole) : std::nullopt;
    }
    return std::nullopt;
  }

  // `expr` with the total of the weights of `sum` written out, as the one node `total`.
  Expr WithTotal(const Expr& expr, const Expr& sum, std::optional<Expr>& total) {
    const Expr& power = sum->operands[0]->operands[0];
    return Rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::kRead || HasNode(sum, node)) return node;
      const Expr element = Peek(node);
      const std::optional<Expr> inner = MainReduction(element);
      if (!inner || (*inner)->op != Op::kSum || !ReducesOverKeys(*inner, sum->vars[0], power)) {
        return node;
      }
      absorbed_.insert(node->tensor.name);
      if (!total) total = *inner;
      return ReplaceNode(element, *inner, *total);
    });
  }

  // `sum` with the division by the total after it. A weight is NaN only if the total is, and then
  // all of its row are.
  std::optional<Expr> Scaled(const Expr& sum, const Weights& weights, std::optional<Expr>& total) {
    if (!weights.quotient) return sum;
    const Expr zero = Literal(Type::kF32, 0);
    Expr factor = WithTotal((*weights.quotient)->operands[1], sum, total);
    if ((*weights.quotient)->op == Op::kDiv) factor = Literal(Type::kF32, 1) / factor;
    if (!total || factor->op != Op::kDiv || !IsLiteral(factor->operands[0], 1) ||
        factor->operands[1].get() != total->get()) {
      return std::nullopt;
    }
    if (weights.clears_nan) factor = Select(Binary(Op::kEq, factor, factor), factor, zero);
    const Expr has_no_keys = Binary(Op::kEq, *total, zero);
    return sum * Select(has_no_keys, zero, factor);
  }

  std::optional<Attention> WithAxes(Attention attention) const {
    constexpr int64_t kNominalSize = 128;
    constexpr int64_t kLongestRow = 4096;
    const std::set<Var> of_scores = FreeVars(attention.score);
    const std::set<Var> of_keys = FreeVars(attention.keys);
    const std::set<Var> of_values = FreeVars(attention.values);
    std::vector<int> query_axes;
    std::vector<int> value_axes;
    attention.axis_count = static_cast<int>(stage_.axes.size());
    for (int axis = 0; axis < attention.axis_count; ++axis) {
      const Var& var = stage_.axes[axis];
      if (!of_scores.contains(var) && of_values.contains(var)) value_axes.push_back(axis);
      if (of_scores.contains(var) && !of_keys.contains(var) && !of_values.contains(var))
        query_axes.push_back(axis);
    }
    if (query_axes.empty() || value_axes.size() != 1) return std::nullopt;
    attention.query_axis = std::ranges::max(query_axes, {}, [&](int axis) {
      return std::pair(ValueWithSymbolsAt(stage_.tensor.shape[axis], kNominalSize), axis);
    });
    attention.value_axis = value_axes[0];
    const auto is_row = [](const Extent& extent) {
      return extent.is_constant() && extent.constant_term() > 1 &&
             extent.constant_term() <= kLongestRow;
    };
    if (!is_row(attention.feature.extent()) || !is_row(stage_.tensor.shape[value_axes[0]]) ||
        attention.key.extent() == 0 || !of_keys.contains(attention.key)) {
      return std::nullopt;
    }
    attention.gathers_keys = !IsReadInVectors(attention.keys, attention.feature);
    attention.gathers_values = !IsReadInVectors(attention.values, stage_.axes[value_axes[0]]);
    return WithStandIns(std::move(attention));
  }

  // Nothing if the result uses the sum or the total under a condition or inside a loop.
  std::optional<Attention> WithStandIns(Attention attention) const {
    std::vector<Index> position(stage_.axes.begin(), stage_.axes.end());
    const auto replace = [&](Expr& part, const char* name) {
      const Expr stand_in = Read({name, Type::kF32, stage_.tensor.shape}, position);
      attention.result = ReplaceNode(attention.result, std::exchange(part, stand_in), stand_in);
    };
    replace(attention.sum, "weighted");
    position[attention.value_axis] = 0;
    replace(attention.total, "total");
    const bool guarded = AnyNode(attention.result, [&](const Expr& node) {
      return (node->op == Op::kWhen || !node->vars.empty()) &&
             (HasNode(node, attention.sum) || HasNode(node, attention.total));
    });
    return guarded ? std::nullopt : std::optional(std::move(attention));
  }

  const Program& program_;
  const Stage& stage_;
  std::set<std::string> absorbed_;
};

Program WithElementwiseStagesInlined(const Program& program) {
  const StageGraph graph(program);
  std::vector<StageSchedule> placements(program.stages.size());
  for (size_t i = 0; i < placements.size(); ++i) {
    if (graph.can_inline[i]) placements[i].placement = Placement::kInline;
  }
  return RemoveDeadStages(InlinePlaced(program, placements));
}

// Nothing if some other stage, or the caller, needs one of those that the attention absorbs.
std::optional<Rewritten> AsOneStage(Program program, Attention attention,
                                    const std::set<std::string>& absorbed) {
  const auto is_absorbed = [&](const Stage& stage) { return absorbed.contains(stage.tensor.name); };
  const auto reads_absorbed = [&](const Expr& node) {
    return node->op == Op::kRead && absorbed.contains(node->tensor.name);
  };
  for (const Expr& part : {attention.score, attention.values, attention.result}) {
    if (AnyNode(part, reads_absorbed)) return std::nullopt;
  }
  Expr& body = program.stages.back().body;
  for (const Stage& stage : std::views::reverse(program.stages)) {
    if (is_absorbed(stage)) body = InlineStage(body, stage);
  }
  Rewritten result{RemoveDeadStages(std::move(program))};
  const std::vector<Stage>& stages = result.program.stages;
  if (std::ranges::any_of(stages, is_absorbed)) return std::nullopt;
  const int last = static_cast<int>(stages.size()) - 1;
  const StageGraph graph(result.program);
  for (int stage = 0; stage < last; ++stage) {
    if (std::ranges::count(graph.consumers[stage], last) == 0) continue;
    if (graph.can_inline[stage]) return std::nullopt;  // The parts would not follow.
    result.bonds.push_back({stage, last, false});
  }
  result.rules[stages.back().tensor.name].attention =
      std::make_shared<const Attention>(std::move(attention));
  return result;
}

}  // namespace

std::optional<Rewritten> StreamedAttention(const Program& workload) {
  constexpr size_t kFewestStages = 4;
  const auto has_power = [](const Stage& stage) { return Contains(stage.body, Op::kExp); };
  if (workload.stages.size() < kFewestStages || std::ranges::none_of(workload.stages, has_power)) {
    return std::nullopt;
  }
  const Program program = WithElementwiseStagesInlined(RemoveDeadStages(workload));
  const std::optional<Expr> sum = MainReduction(program.stages.back().body);
  if (!IsFloatProduct(sum)) return std::nullopt;
  for (const int position : {0, 1}) {
    AttentionMatcher matcher(program);
    if (std::optional<Attention> attention = matcher.Match(*sum, position)) {
      return AsOneStage(program, *std::move(attention), matcher.absorbed());
    }
  }
  return std::nullopt;
}

std::vector<int> AttentionTiling::Heights() const {
  if (rows == 1) return {1};
  return rows > 4 && rows % 4 == 0 ? std::vector{rows, 4, 1} : std::vector{rows, 1};
}

StageSchedule ScheduleOf(const Attention& attention, const AttentionTiling& tiling) {
  StageSchedule schedule = ScalarSchedule(attention.axis_count);
  schedule.vector_axis = attention.value_axis;
  schedule.lanes = tiling.lanes;
  schedule.registers[attention.query_axis] = tiling.rows;
  schedule.registers[attention.value_axis] = tiling.vectors;
  std::ranges::fill(schedule.tile, 1);
  schedule.tile[attention.query_axis] = tiling.row_tiles;
  schedule.tile[attention.value_axis] = 0;
  schedule.block = static_cast<int>(tiling.panels * tiling.panel_keys());
  schedule.unroll = tiling.unroll;
  schedule.prefetch = tiling.prefetch ? 1 : 0;
  return schedule;
}

std::optional<AttentionTiling> TilingOf(const Attention& attention, const StageSchedule& schedule) {
  if (std::ssize(schedule.registers) != attention.axis_count ||
      std::ssize(schedule.tile) != attention.axis_count) {
    return std::nullopt;
  }
  AttentionTiling tiling{.lanes = schedule.lanes,
                         .rows = schedule.registers[attention.query_axis],
                         .vectors = schedule.registers[attention.value_axis],
                         .row_tiles = schedule.tile[attention.query_axis],
                         .unroll = schedule.unroll,
                         .prefetch = schedule.prefetch > 0};
  const auto up_to = [](int value, int most) { return value >= 1 && value <= most; };
  const bool whole_turns = up_to(tiling.unroll, 4) && tiling.lanes % tiling.unroll == 0;
  if ((tiling.lanes != 4 && tiling.lanes != 8 && tiling.lanes != 16) || !up_to(tiling.rows, 16) ||
      !up_to(tiling.vectors, 4) || !up_to(tiling.row_tiles, 64) || !whole_turns) {
    return std::nullopt;
  }
  tiling.panels = static_cast<int>(schedule.block / tiling.panel_keys());
  if (!up_to(tiling.panels, 256) || ScheduleOf(attention, tiling) != schedule) return std::nullopt;
  return tiling;
}

}  // namespace whet
