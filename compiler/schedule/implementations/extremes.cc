// As `direct`, with the extremes of a whole input found in one pass that the threads share.
//
// Dynamic quantisation takes the minimum and the maximum of a tensor before anything else can
// start. As written those are two passes, each of which one thread makes or all of them repeat.
// Here one stage reads each row once for all the extremes, and only its few results are reduced
// alone. The price is a meeting of the threads.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/convolution.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/remainders.h"

namespace whet {
namespace {

constexpr int64_t kShortestRow = 128;
constexpr int64_t kLongestRow = 2048;
constexpr int64_t kFewestRows = 8;

// What is found of each row, always as a maximum that passes over NaN.
enum class Finding : uint8_t { kHighest, kNegatedLowest, kHasNan };

Finding FindingFor(Op op) { return TakesHighest(op) ? Finding::kHighest : Finding::kNegatedLowest; }
bool KeepsNan(Op op) { return op == Op::kMaximumOf || op == Op::kMinimumOf; }

Expr TermOf(Finding finding, const Expr& value) {
  if (finding == Finding::kHighest) return value;
  if (finding == Finding::kNegatedLowest) return Unary(Op::kNeg, value);
  return Select(Binary(Op::kEq, value, value), Literal(value->type, 0), Literal(value->type, 1));
}

// The stage's reduction, if that is an extreme of all of `tensor`.
std::optional<Expr> ExtremeOf(const Stage& stage, const Tensor& tensor) {
  std::optional<Expr> found = MainReduction(stage.body);
  if (!found || !(TakesHighest((*found)->op) || TakesLowest((*found)->op))) return std::nullopt;
  const Expr& read = (*found)->operands[0];
  const bool whole = read->op == Op::kRead && read->tensor == tensor &&
                     CountOf((*found)->vars) == ElementCount(tensor.shape) &&
                     Flatten(read->indices, tensor.shape) == JointIndex((*found)->vars);
  return whole ? found : std::nullopt;
}

// Of equal rows that make up the tensor at every size, or 0.
int64_t RowLength(const Tensor& tensor) {
  const Extent count = ElementCount(tensor.shape);
  const int64_t divisor = KnownDivisor(count);
  const int64_t longest = std::min(kLongestRow, ValueWithSymbolsAt(count, 64) / kFewestRows);
  for (int64_t length = longest / 16 * 16; length >= kShortestRow; length -= 16) {
    if (divisor % length == 0) return length;
  }
  return 0;
}

std::vector<Finding> FindingsFor(const Program& program, const Tensor& tensor) {
  std::vector<Finding> findings;
  const auto add = [&](Finding finding) {
    if (std::ranges::count(findings, finding) == 0) findings.push_back(finding);
  };
  for (const Stage& stage : program.stages) {
    const std::optional<Expr> extreme = ExtremeOf(stage, tensor);
    if (!extreme) continue;
    add(FindingFor((*extreme)->op));
    if (KeepsNan((*extreme)->op)) add(Finding::kHasNan);
  }
  return findings;
}

// By finding and row.
Stage RowFindings(const Tensor& tensor, int64_t length, const std::vector<Finding>& findings,
                  std::string name) {
  const Shape shape = {std::ssize(findings), FloorDiv(ElementCount(tensor.shape), length)};
  return MakeStage(std::move(name), shape, [&](const std::vector<Index>& at) {
    const Var column("k", length);
    const Expr value = Read(tensor, Unflatten(at[1] * length + column, tensor.shape));
    Expr term = TermOf(findings.back(), value);
    for (int64_t i = std::ssize(findings) - 2; i >= 0; --i) {
      term = When({i - at[0]}, TermOf(findings[i], value), term);
    }
    return Reduce(Op::kMaxOf, {column}, term);
  });
}

Expr FromRows(Op op, const Tensor& rows, const std::vector<Finding>& findings) {
  const Var row("row", rows.shape[1]);
  const auto found = [&](Finding finding) {
    return Read(rows, {std::ranges::find(findings, finding) - findings.begin(), row});
  };
  Expr term = found(FindingFor(op));
  if (TakesLowest(op)) term = Unary(Op::kNeg, term);
  if (KeepsNan(op)) {
    const Expr has_nan = Binary(Op::kLt, Literal(rows.type, 0), found(Finding::kHasNan));
    term = Select(has_nan, Literal(rows.type, NAN), term);
  }
  return Reduce(op, {row}, term);
}

}  // namespace

std::optional<Rewritten> SharedExtremes(const Program& workload) {
  Rewritten result{RemoveDeadStages(workload)};
  std::vector<Stage>& stages = result.program.stages;
  for (const Operand& operand : workload.operands) {
    const Tensor& tensor = operand.tensor;
    if (operand.constant || tensor.type != Type::kF32) continue;
    const std::vector<Finding> findings = FindingsFor(result.program, tensor);
    const int64_t length = findings.empty() ? 0 : RowLength(tensor);
    if (length == 0) continue;
    const Stage rows =
        RowFindings(tensor, length, findings, UnusedName(result.program, tensor.name + "_rows"));
    for (Stage& stage : stages) {
      const std::optional<Expr> extreme = ExtremeOf(stage, tensor);
      if (!extreme) continue;
      stage.body =
          ReplaceNode(stage.body, *extreme, FromRows((*extreme)->op, rows.tensor, findings));
    }
    stages.insert(stages.begin(), rows);
    result.rules[rows.tensor.name].pinned = {static_cast<int>(findings.size()), 0};
  }
  return result.rules.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace whet
