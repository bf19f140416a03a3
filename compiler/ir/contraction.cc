#include "compiler/ir/contraction.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "proto/status.h"

namespace whet::reference {
namespace {

constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = 8;
constexpr int64_t kBlockRows = 8 * kTileRows;
// Of the right matrix, in memory at once.
constexpr int64_t kMaxPanelElements = 4 << 20;
constexpr int64_t kMaxContractionDepth = kMaxPanelElements / kTileColumns;

// A read of axis / c, as in a grouped convolution, makes the axis look shared by both factors.
// Returns such an axis and its divisor.
std::optional<std::pair<size_t, int64_t>> FindDividedAxis(const std::vector<Var>& axes,
                                                          const Expr& expr, const Sizes& sizes) {
  for (const Expr& read : Reads(expr)) {
    for (const Index& index : read->indices) {
      for (const Index::Term& term : index.terms()) {
        const Atom& atom = *term.factors[0];
        if (atom.kind != Atom::Kind::kDiv) continue;
        const int64_t divisor = atom.b.AsConstant().value_or(0);
        for (size_t d = 0; d < axes.size() && divisor > 1; ++d) {
          const int64_t extent = CountOf(axes[d].extent(), sizes);
          if (atom.a == axes[d] && extent > divisor && extent % divisor == 0) return {{d, divisor}};
        }
      }
    }
  }
  return std::nullopt;
}

// Row-major points keep their numbers when an axis is split in two.
void SplitDividedAxes(std::vector<Var>& axes, Expr& expr, const Sizes& sizes) {
  while (const auto found = FindDividedAxis(axes, expr, sizes)) {
    const auto [d, divisor] = *found;
    const Var outer("outer", CountOf(axes[d].extent(), sizes) / divisor);
    const Var inner("inner", divisor);
    expr = Substitute(expr, {.vars = {{axes[d], Index(outer) * divisor + inner}}});
    axes[d] = inner;
    axes.insert(axes.begin() + static_cast<int64_t>(d), outer);
  }
}

// For each point of `vars`, its part of the row-major offset among the points of `axes`.
std::vector<int64_t> OffsetsOf(const std::vector<Var>& vars, std::span<const Var> axes,
                               const Sizes& sizes) {
  std::vector<int64_t> offsets = {0};
  for (const Var& var : vars) {
    const int64_t stride = CountPoints({std::ranges::find(axes, var) + 1, axes.end()}, sizes);
    const int64_t extent = CountOf(var.extent(), sizes);
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < extent; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// tile[r][c] = sum over k of left[r][k] * right[k][c].
template <typename T>
[[gnu::always_inline]] inline void MultiplyTileOf(const T* left, const T* right, int64_t depth,
                                                  T* tile) {
  using Row [[gnu::vector_size(kTileColumns * sizeof(T))]] = T;
  Row sums[kTileRows] = {};
  for (int64_t k = 0; k < depth; ++k) {
    Row row;
    std::memcpy(&row, right + k * kTileColumns, sizeof(row));
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) sums[r] += left[r * depth + k] * row;
  }
  std::memcpy(tile, sums, sizeof(sums));
}

WHET_FOR_EACH_CPU void MultiplyRealTile(const double* left, const double* right, int64_t depth,
                                        double* tile) {
  MultiplyTileOf(left, right, depth, tile);
}

WHET_FOR_EACH_CPU void MultiplyIntegerTile(const uint64_t* left, const uint64_t* right,
                                           int64_t depth, uint64_t* tile) {
  MultiplyTileOf(left, right, depth, tile);
}

// T is double, or uint64_t for integers, whose sums wrap.
template <typename T>
class MatrixProduct {
 public:
  MatrixProduct(const Contraction& contraction, const Sizes& sizes, Array& result)
      : batch_(OffsetsOf(contraction.batch, contraction.axes, sizes)),
        rows_(OffsetsOf(contraction.rows, contraction.axes, sizes)),
        columns_(OffsetsOf(contraction.columns, contraction.axes, sizes)),
        depth_(CountPoints(contraction.depth, sizes)),
        result_(result) {}

  absl::Status Run(Interpreter& left, Interpreter& right) {
    const int64_t rows = std::ssize(rows_);
    const int64_t columns = std::ssize(columns_);
    const int64_t panel_columns = kMaxPanelElements / depth_ / kTileColumns * kTileColumns;
    block_.resize(std::min(rows + kTileColumns, kBlockRows) * depth_);
    panel_.resize(std::min(columns + kTileColumns, panel_columns) * depth_);
    for (int64_t b = 0; b < std::ssize(batch_); ++b) {
      for (int64_t column = 0; column < columns; column += panel_columns) {
        const int64_t width = std::min(panel_columns, columns - column);
        WHET_RETURN_IF_ERROR(FillPanel(right, b * columns + column, width));
        for (int64_t row = 0; row < rows; row += kBlockRows) {
          const int64_t height = std::min(kBlockRows, rows - row);
          WHET_RETURN_IF_ERROR(FillBlock(left, b * rows + row, height));
          Multiply(batch_[b], std::span(rows_).subspan(row, height),
                   std::span(columns_).subspan(column, width));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr bool kReal = std::is_same_v<T, double>;

  absl::Status FillBlock(Interpreter& factor, int64_t first, int64_t count) {
    return factor.Run(first * depth_, count * depth_, [&](int64_t done, const Lanes& lanes, int n) {
      if constexpr (kReal) {
        std::copy_n(lanes.reals, n, &block_[done]);
      } else {
        std::copy_n(lanes.integers, n, &block_[done]);
      }
    });
  }

  // The panel holds strips of kTileColumns columns, each as depth_ short rows.
  absl::Status FillPanel(Interpreter& factor, int64_t first, int64_t count) {
    for (int64_t strip = 0; strip < count; strip += kTileColumns) {
      const int64_t width = std::min(kTileColumns, count - strip);
      WHET_RETURN_IF_ERROR(FillBlock(factor, first + strip, width));
      T* out = &panel_[strip * depth_];
      for (int64_t k = 0; k < depth_; ++k) {
        for (int64_t c = 0; c < width; ++c) out[k * kTileColumns + c] = block_[c * depth_ + k];
      }
    }
    return absl::OkStatus();
  }

  // Tiles at the edges compute with stale values too, and drop those results.
  void Multiply(int64_t base, std::span<const int64_t> rows, std::span<const int64_t> columns) {
    T tile[kTileRows * kTileColumns];
    for (int64_t column = 0; column < std::ssize(columns); column += kTileColumns) {
      for (int64_t row = 0; row < std::ssize(rows); row += kTileRows) {
        if constexpr (kReal) {
          MultiplyRealTile(&block_[row * depth_], &panel_[column * depth_], depth_, tile);
        } else {
          MultiplyIntegerTile(&block_[row * depth_], &panel_[column * depth_], depth_, tile);
        }
        for (int64_t r = 0; r < std::min(kTileRows, std::ssize(rows) - row); ++r) {
          for (int64_t c = 0; c < std::min(kTileColumns, std::ssize(columns) - column); ++c) {
            Store(base + rows[row + r] + columns[column + c], tile[r * kTileColumns + c]);
          }
        }
      }
    }
  }

  void Store(int64_t offset, double value) { result_.SetReal(offset, value); }
  void Store(int64_t offset, uint64_t value) {
    result_.SetInteger(offset, static_cast<int64_t>(value));
  }

  const std::vector<int64_t> batch_;
  const std::vector<int64_t> rows_;
  const std::vector<int64_t> columns_;
  const int64_t depth_;
  Array& result_;
  std::vector<T> block_;
  std::vector<T> panel_;
};

}  // namespace

std::optional<Contraction> MatchContraction(std::vector<Var> axes, Expr expr, const Sizes& sizes) {
  if (expr->op != Op::kSum) return std::nullopt;
  SplitDividedAxes(axes, expr, sizes);
  std::vector<Var> depth;
  while (expr->op == Op::kSum) {
    depth.insert(depth.end(), expr->vars.begin(), expr->vars.end());
    expr = Expr(expr->operands[0]);
  }
  const int64_t terms = CountPoints(depth, sizes);
  if (expr->op != Op::kMul || terms == 0 || terms > kMaxContractionDepth) return std::nullopt;

  Contraction contraction{
      .axes = axes, .depth = depth, .left = expr->operands[0], .right = expr->operands[1]};
  const std::set<Var> in_left = FreeVars(contraction.left);
  const std::set<Var> in_right = FreeVars(contraction.right);
  for (const Var& axis : axes) {
    if (!in_right.contains(axis)) {
      contraction.rows.push_back(axis);
    } else {
      (in_left.contains(axis) ? contraction.batch : contraction.columns).push_back(axis);
    }
  }
  if (CountPoints(contraction.columns, sizes) > CountPoints(contraction.rows, sizes)) {
    std::swap(contraction.rows, contraction.columns);
    std::swap(contraction.left, contraction.right);
  }
  if (CountPoints(contraction.columns, sizes) < 2) return std::nullopt;
  return contraction;
}

absl::Status Contract(const Contraction& contraction, const Sizes& sizes, Interpreter& left,
                      Interpreter& right, Array& result) {
  return IsFloat(result.type())
             ? MatrixProduct<double>(contraction, sizes, result).Run(left, right)
             : MatrixProduct<uint64_t>(contraction, sizes, result).Run(left, right);
}

}  // namespace whet::reference
