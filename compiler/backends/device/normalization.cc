// Finds (x - mean) / sqrt(variance + epsilon) in a workload, over the last dimensions of its x.
#include <algorithm>
#include <ranges>

#include "compiler/backends/device/epilogue.h"
#include "compiler/backends/device/patterns.h"
#include "compiler/backends/view.h"

namespace whet::device {
namespace {

// Recognises the parts of a normalisation of `source`, in the row of the stage's element.
class NormalizedRow {
 public:
  NormalizedRow(const Tensor& source, const Stage& stage, size_t row_axes)
      : source_(source),
        outer_(std::span(stage.axes).first(row_axes)),
        inner_(std::span(stage.axes).subspan(row_axes)) {}

  Extent rows() const { return CountOf(outer_); }
  Extent columns() const { return CountOf(inner_); }

  // The epsilon, if `expr` is the normalised element.
  std::optional<double> Match(const Expr& expr) const {
    if (expr->op == Op::kDiv && IsDeviation(expr->operands[0], inner_)) {
      return EpsilonIn(expr->operands[1]);
    }
    for (int side = 0; expr->op == Op::kMul && side < 2; ++side) {
      const Expr& inverse = expr->operands[1 - side];
      if (inverse->op == Op::kDiv && IsLiteral(inverse->operands[0], 1) &&
          IsDeviation(expr->operands[side], inner_)) {
        return EpsilonIn(inverse->operands[1]);
      }
    }
    return std::nullopt;
  }

 private:
  bool IsElement(const Expr& expr, std::span<const Var> column) const {
    std::vector<Index> indices(outer_.begin(), outer_.end());
    indices.insert(indices.end(), column.begin(), column.end());
    return expr->op == Op::kRead && expr->tensor == source_ && expr->indices == indices;
  }

  // The sum of `sum / columns`, if it runs over the row.
  std::optional<Expr> SumInMean(const Expr& mean) const {
    const std::optional<int64_t> count = columns().AsConstant();
    if (!count || mean->op != Op::kDiv ||
        !IsLiteral(mean->operands[1], static_cast<double>(*count))) {
      return std::nullopt;
    }
    const Expr& sum = mean->operands[0];
    const bool over_row = sum->op == Op::kSum &&
                          std::ranges::equal(sum->vars, inner_, {}, &Var::extent, &Var::extent);
    return over_row ? std::optional(sum) : std::nullopt;
  }

  // element - mean
  bool IsDeviation(const Expr& expr, std::span<const Var> column) const {
    if (expr->op != Op::kSub || !IsElement(expr->operands[0], column)) return false;
    const std::optional<Expr> sum = SumInMean(expr->operands[1]);
    return sum && IsElement((*sum)->operands[0], (*sum)->vars);
  }

  bool IsVariance(const Expr& expr) const {
    const std::optional<Expr> sum = SumInMean(expr);
    const auto deviates = [&](const Expr& factor) { return IsDeviation(factor, (*sum)->vars); };
    return sum && IsSumOfProducts(*sum) &&
           std::ranges::all_of((*sum)->operands[0]->operands, deviates);
  }

  // Of sqrt(variance + epsilon).
  std::optional<double> EpsilonIn(const Expr& root) const {
    if (root->op != Op::kSqrt || root->operands[0]->op != Op::kAdd) return std::nullopt;
    const std::vector<Expr>& terms = root->operands[0]->operands;
    for (int side = 0; side < 2; ++side) {
      const Expr& epsilon = terms[1 - side];
      if (epsilon->op == Op::kLiteral && epsilon->real >= 0 && IsVariance(terms[side])) {
        return epsilon->real;
      }
    }
    return std::nullopt;
  }

  const Tensor& source_;
  std::span<const Var> outer_;
  std::span<const Var> inner_;
};

LibraryCall NormalizationCall(const NormalizedRow& row, const Tensor& source,
                              const Tensor& result) {
  LibraryCall call;
  call.operation.kind = kWhetNormalize;
  call.Set(call.operation.rows, row.rows());
  call.Set(call.operation.columns, row.columns());
  for (WhetView* view : {&patterns::SetView(call, kWhetSource, {{source}}, {}),
                         &patterns::SetView(call, kWhetResult, {{result}}, {})}) {
    call.Set(view->row_stride, row.columns());
    view->column_stride = 1;
  }
  return call;
}

}  // namespace

std::optional<DeviceProgram> MatchNormalization(const Program& workload) {
  constexpr size_t kMostStages = 4;
  if (workload.operands.empty() || workload.outputs.size() != 1 || workload.stages.size() < 2 ||
      workload.stages.size() > kMostStages) {
    return std::nullopt;
  }
  const Tensor& source = workload.operands[0].tensor;
  Stage whole = *workload.FindStage(workload.outputs[0]);
  const size_t row_axes = workload.stages[0].axes.size();
  if (source.type != Type::kF32 || source.shape != whole.tensor.shape ||
      row_axes >= whole.axes.size()) {
    return std::nullopt;
  }
  for (const Stage& stage : std::views::reverse(workload.stages)) {
    whole.body = InlineStage(whole.body, stage);
  }
  const NormalizedRow row(source, whole, row_axes);
  std::optional<DeviceProgram> program;
  Visit(whole.body, [&](const Expr& node) {
    const std::optional<double> epsilon = program ? std::nullopt : row.Match(node);
    if (!epsilon) return;
    const LibraryCall call = NormalizationCall(row, source, HeadOf(workload, whole, node).tensor);
    program = WithEpilogue(workload, whole, node, {call, 0, *epsilon});
  });
  return program;
}

}  // namespace whet::device
