// Softmax and activations: a result with the shape and the layout of its source.
#include "compiler/backends/layer.h"
#include "compiler/backends/patterns.h"
#include "compiler/backends/view.h"

namespace whet::patterns {
namespace {

LibraryCall RowsCall(LibraryCall call, WhetKind kind, const View& source, const Stage& stage,
                     const Extent& rows, const Extent& columns, const Extent& column_stride = 1) {
  call.operation.kind = kind;
  call.Set(call.operation.rows, rows);
  call.Set(call.operation.columns, columns);
  for (WhetView* view : {&SetView(call, kWhetSource, source, {}),
                         &SetView(call, kWhetResult, View::OfResult(stage), {})}) {
    call.Set(view->row_stride, columns * column_stride);
    call.Set(view->column_stride, column_stride);
  }
  return call;
}

// Recognises the parts of a softmax of `source` along a dimension, in the row of the stage's
// element.
class SoftmaxRow {
 public:
  SoftmaxRow(const Tensor& source, const Stage& stage, size_t dimension)
      : source_(source), axes_(stage.axes), dimension_(dimension) {}

  bool IsSoftmax(const Expr& expr) const {
    const Var& column = axes_[dimension_];
    if (expr->op == Op::kDiv) {
      return IsPower(expr->operands[0], column) && IsTotal(expr->operands[1]);
    }
    for (int side = 0; expr->op == Op::kMul && side < 2; ++side) {
      const Expr& inverse = expr->operands[1 - side];
      if (IsPower(expr->operands[side], column) && inverse->op == Op::kDiv &&
          IsLiteral(inverse->operands[0], 1) && IsTotal(inverse->operands[1])) {
        return true;
      }
    }
    return false;
  }

 private:
  bool IsElement(const Expr& expr, const Var& column) const {
    std::vector<Index> indices(axes_.begin(), axes_.end());
    indices[dimension_] = column;
    return expr->op == Op::kRead && expr->tensor == source_ && expr->indices == indices;
  }

  bool IsOverRow(const Expr& expr, Op op) const {
    return expr->op == op && expr->vars.size() == 1 &&
           expr->vars[0].extent() == axes_[dimension_].extent();
  }

  // exp(element - the highest element)
  bool IsPower(const Expr& expr, const Var& column) const {
    if (expr->op != Op::kExp || expr->operands[0]->op != Op::kSub) return false;
    const Expr& highest = expr->operands[0]->operands[1];
    return IsElement(expr->operands[0]->operands[0], column) && TakesHighest(highest->op) &&
           IsOverRow(highest, highest->op) && IsElement(highest->operands[0], highest->vars[0]);
  }

  bool IsTotal(const Expr& expr) const {
    return IsOverRow(expr, Op::kSum) && IsPower(expr->operands[0], expr->vars[0]);
  }

  const Tensor& source_;
  const Vars& axes_;
  size_t dimension_;
};

}  // namespace

std::optional<LibraryCall> MatchSoftmax(const Program& workload) {
  constexpr size_t kMostStages = 5;
  if (workload.operands.size() != 1 || workload.outputs.size() != 1 ||
      workload.stages.size() > kMostStages) {
    return std::nullopt;
  }
  const Tensor& source = workload.operands[0].tensor;
  const Stage& stage = *workload.FindStage(workload.outputs[0]);
  if (source.type != Type::kF32 || source.shape != stage.tensor.shape) return std::nullopt;
  Expr body = stage.body;
  for (size_t i = workload.stages.size(); i-- > 0;) body = InlineStage(body, workload.stages[i]);
  const std::span<const Var> axes = stage.axes;
  for (size_t d = 0; d < axes.size(); ++d) {
    if (!SoftmaxRow(source, stage, d).IsSoftmax(body)) continue;
    return RowsCall({}, kWhetSoftmax, {{source}}, stage, CountOf(axes.first(d)), axes[d].extent(),
                    CountOf(axes.subspan(d + 1)));
  }
  return std::nullopt;
}

std::optional<LibraryCall> MatchActivation(const Program& workload) {
  if (workload.stages.size() != 1) return std::nullopt;
  const Stage& stage = workload.stages[0];
  LibraryCall call;
  const Expr read = TakeActivation(stage.body, call.operation);
  if (call.operation.activation == kWhetIdentity || read->op != Op::kRead) return std::nullopt;
  const std::optional<View> source = View::OfRead(read);
  if (!source || source->address.strides != View::OfResult(stage).address.strides) {
    return std::nullopt;
  }
  return RowsCall(call, kWhetMap, *source, stage, ElementCount(stage.tensor.shape), 1);
}

}  // namespace whet::patterns
