// Products of matrices. An axis of the result belongs to the rows if only the source varies along
// it, and to the columns if only the weights do, as far as such axes act as one. The rest are
// batch.
#include <algorithm>
#include <ranges>
#include <set>

#include "compiler/backends/layer.h"
#include "compiler/backends/patterns.h"
#include "compiler/backends/view.h"
#include "compiler/ir/index_bounds.h"

namespace whet::patterns {
namespace {

struct ProductAxes {
  Vars batch;
  Vars rows;
  Vars columns;
  Vars terms;
};

// The innermost of the axes that `own` uses and `other` does not, and those that continue it.
Vars SideOf(const Stage& stage, const Expr& own, const Expr& other,
            std::span<const Linear> addresses) {
  const std::set<Var> used = FreeVars(own);
  const std::set<Var> shared = FreeVars(other);
  Vars side;
  for (const Var& axis : std::views::reverse(stage.axes)) {
    const auto continues = [&](const Linear& address) {
      return side.empty() || address.Continues(axis, side.front());
    };
    if (used.contains(axis) && !shared.contains(axis) &&
        std::ranges::all_of(addresses, continues)) {
      side.insert(side.begin(), axis);
    }
  }
  return side;
}

std::optional<ProductAxes> AxesOf(const Program& workload, const Layer& layer,
                                  const Factors& factors) {
  std::vector<Linear> addresses = {View::OfResult(layer.stage).address};
  std::vector<Expr> reads = layer.terms;
  reads.insert(reads.end(), {factors.source.read, factors.weights});
  for (const Expr& read : reads) {
    if (IsConstant(workload, read)) continue;
    const std::optional<View> view = View::OfRead(read);
    if (!view) return std::nullopt;
    addresses.push_back(view->address);
  }
  const std::optional<Vars> terms = AsOneVariable(layer.reduction->vars, addresses);
  if (!terms) return std::nullopt;
  ProductAxes axes{.rows = SideOf(layer.stage, factors.source.read, factors.weights, addresses),
                   .columns = SideOf(layer.stage, factors.weights, factors.source.read, addresses),
                   .terms = *terms};
  for (const Var& axis : layer.stage.axes) {
    if (!Contains(axes.rows, axis) && !Contains(axes.columns, axis)) axes.batch.push_back(axis);
  }
  if (axes.rows.empty() && axes.columns.empty()) return std::nullopt;
  return axes;
}

// A matrix of an operand. A side without variables has the stride that makes it contiguous.
struct Matrix {
  Matrix(View from, const Vars& rows, const Vars& columns) : view(std::move(from)) {
    column_stride = columns.empty() ? 1 : view.address.StrideOf(columns.back());
    row_stride = column_stride == 1 ? CountOf(columns) : 1;
    if (!rows.empty()) row_stride = view.address.StrideOf(rows.back());
    by_rows = column_stride == 1 && ProveNonNegative(row_stride - CountOf(columns));
    by_columns = row_stride == 1 && ProveNonNegative(column_stride - CountOf(rows));
  }

  void AddTo(LibraryCall& call, WhetRole role, const Vars& batch) const {
    WhetView& written = SetView(call, role, view, batch);
    call.Set(written.row_stride, row_stride);
    call.Set(written.column_stride, column_stride);
  }

  View view;
  Extent row_stride;
  Extent column_stride;
  bool by_rows;
  bool by_columns;
};

// A constant is laid out by rows. Unless `whole`, it has a single one if they are all alike.
std::optional<Matrix> MatrixOf(const Program& workload, const Expr& expr, const Vars& batch,
                               const Vars& rows, const Vars& columns, bool whole) {
  std::optional<View> view;
  if (IsConstant(workload, expr)) {
    const std::set<Var> used = FreeVars(expr);
    const auto is_used = [&](const Var& var) { return used.contains(var); };
    Vars vars;
    std::ranges::copy_if(batch, std::back_inserter(vars), is_used);
    if (whole || std::ranges::any_of(rows, is_used)) vars = Concatenated(vars, rows);
    if (whole || CountOf(columns).is_constant()) vars = Concatenated(vars, columns);
    view = View::OfConstant(workload, expr, vars);
  } else {
    view = View::OfRead(expr);
  }
  if (!view) return std::nullopt;
  return Matrix(*std::move(view), rows, columns);
}

bool AddTerms(const Program& workload, const Layer& layer, const ProductAxes& axes,
              LibraryCall& call) {
  for (const Expr& term : layer.terms) {
    const auto matrix = MatrixOf(workload, term, axes.batch, axes.rows, axes.columns, false);
    if (!matrix) return false;
    const bool is_row =
        (axes.rows.empty() || matrix->row_stride == 0) && matrix->column_stride == 1;
    const WhetView* views = call.operation.views;
    const WhetRole role = is_row && views[kWhetBias].argument == 0 ? kWhetBias : kWhetAddend;
    if (views[role].argument != 0) return false;
    matrix->AddTo(call, role, axes.batch);
  }
  return true;
}

std::optional<LibraryCall> MatchProduct(const Program& workload, WhetKind kind, bool integers) {
  const std::optional<Layer> layer = LayerOf(workload);
  const auto factors = layer ? FactorsOf(workload, *layer, integers) : std::nullopt;
  if (!factors || factors->source.fill) return std::nullopt;
  const std::optional<ProductAxes> axes = AxesOf(workload, *layer, *factors);
  if (!axes) return std::nullopt;
  const auto& [batch, rows, columns, terms] = *axes;
  const auto source = MatrixOf(workload, factors->source.read, batch, rows, terms, true);
  const auto weights = MatrixOf(workload, factors->weights, batch, terms, columns, true);
  const Matrix result(View::OfResult(layer->stage), rows, columns);
  if (!source || !weights) return std::nullopt;
  for (const Matrix* matrix : {&*source, &*weights, &result}) {
    if (!matrix->by_rows && (kind == kWhetDense || !matrix->by_columns)) return std::nullopt;
  }

  LibraryCall call = layer->call;
  WhetOperation& operation = call.operation;
  const auto varies = [&](const Var& var) { return weights->view.address.strides.contains(var); };
  operation.kind = kind;
  operation.integers = integers;
  operation.constant_weights = factors->constant_weights && std::ranges::none_of(batch, varies);
  if (kind == kWhetDense
          ? !operation.constant_weights || operation.scale != 1 || CountOf(terms) == 0
          : operation.activation != kWhetIdentity) {
    return std::nullopt;
  }
  if (!SetBatch(call, batch) || !AddTerms(workload, *layer, *axes, call)) return std::nullopt;
  call.Set(operation.rows, CountOf(rows));
  call.Set(operation.columns, CountOf(columns));
  call.Set(operation.terms, CountOf(terms));
  source->AddTo(call, kWhetSource, batch);
  weights->AddTo(call, kWhetWeights, batch);
  result.AddTo(call, kWhetResult, batch);
  return call;
}

}  // namespace

std::optional<LibraryCall> MatchGemm(const Program& workload) {
  return MatchProduct(workload, kWhetGemm, /*integers=*/false);
}

std::optional<LibraryCall> MatchDense(const Program& workload) {
  return MatchProduct(workload, kWhetDense, /*integers=*/false);
}

std::optional<LibraryCall> MatchIntegerDense(const Program& workload) {
  return MatchProduct(workload, kWhetDense, /*integers=*/true);
}

}  // namespace whet::patterns
