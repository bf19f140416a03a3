#include "compiler/ir/reference/contraction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "proto/status.h"

namespace whet::reference {
namespace {

constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = 8;
constexpr int64_t kBlockRows = 8 * kTileRows;
// The most elements of the right matrix that are in memory at once.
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

// Splitting an axis in two does not change the row-major offsets of the result.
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

// Lays `count` rows of `depth` values side by side, as `depth` rows of kTileColumns.
template <typename T>
void TransposeStrip(const T* rows, int64_t count, int64_t depth, T* strip) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t c = 0; c < count; ++c) strip[k * kTileColumns + c] = rows[c * depth + k];
  }
}

// Bounds the errors of a matrix product by a second one. With the errors da and db of the factors,
// and the rounding u of each term, the spread that SumError needs is
//
//   sum((u * |a| + da) * |b|) + sum((|a| + da) * db)
//
// which is one sum of twice the depth. Its second half is left out if the right factor is exact.
class ProductBound {
 public:
  ProductBound(const Rounding& rounding, int64_t depth, bool right_is_exact, int64_t block_rows,
               int64_t panel_columns)
      : rounding_(rounding),
        depth_(depth),
        length_(right_is_exact ? depth : 2 * depth),
        block_(block_rows * length_),
        panel_(panel_columns * length_),
        row_traits_(block_rows),
        column_traits_(panel_columns) {}

  // Records `n` elements of the block, starting at `first`. The block holds rows of the left
  // factor, or one strip of the right factor.
  void Fill(bool left, int64_t first, BoundedLanes lanes, int n) {
    static constexpr std::array<double, kMaxLanes> kExact = {};
    std::array<double, kMaxLanes> values;
    CastLanes(lanes.values, {Type::kF64, values.data()}, n);
    const double* errors = lanes.errors != nullptr ? lanes.errors : kExact.data();
    for (int64_t done = 0; done < n;) {
      const int64_t row = (first + done) / depth_;
      const int64_t k = (first + done) % depth_;
      const int64_t count = std::min(n - done, depth_ - k);
      if (k == 0) row_traits_[row] = 0;
      row_traits_[row] |=
          FillRun(left, &values[done], errors + done, count, &block_[row * length_ + k]);
      done += count;
    }
  }

  void MoveBlockToPanel(int64_t column, int64_t count) {
    TransposeStrip(block_.data(), count, length_, &panel_[column * length_]);
    std::copy_n(row_traits_.begin(), count, &column_traits_[column]);
  }

  void MultiplyTile(int64_t row, int64_t column, double* spreads) const {
    MultiplyRealTile(&block_[row * length_], &panel_[column * length_], length_, spreads);
  }

  double Error(int64_t row, int64_t column, double value, double spread) const {
    const int a = row_traits_[row];
    const int b = column_traits_[column];
    const auto both = [&](Trait x, Trait y) {
      return ((a & x) != 0 && (b & y) != 0) || ((a & y) != 0 && (b & x) != 0);
    };
    if (both(kInfinite, kUncertainSign) || (rounding_.padded && both(kNotFinite, kZero))) {
      return kUnbounded;
    }
    return SumError(rounding_, value, spread, ((a | b) & kNotWhole) == 0);
  }

 private:
  // What is true of some element of a row or a column.
  enum Trait : uint8_t {
    kInfinite = 1,
    kUncertainSign = 2,
    kNotWhole = 4,
    kNotFinite = 8,
    kZero = 16
  };

  WHET_FOR_EACH_CPU int FillRun(bool left, const double* values, const double* errors,
                                int64_t count, double* __restrict out) const {
    const double scale = left ? rounding_.of_left : 1;
    int64_t traits = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double size = std::abs(values[i]);
      out[i] = scale * FiniteMagnitude(size) + (left ? errors[i] : 0);
      traits |= size == 0 ? int64_t{kZero} : 0;
      traits |= size < kUnbounded ? 0 : int64_t{kNotFinite};
      traits |= size == kUnbounded ? int64_t{kInfinite} : 0;
      traits |= (errors[i] > 0 ? size : kUnbounded) <= errors[i] ? int64_t{kUncertainSign} : 0;
    }
    for (int64_t i = 0; i < count && length_ > depth_; ++i) {
      out[depth_ + i] = (left ? FiniteMagnitude(values[i]) : 0) + errors[i];
    }
    for (int64_t i = 0; i < count && rounding_.whole_limit > 0; ++i) {
      if (errors[i] > 0 || values[i] != std::floor(values[i])) return traits | kNotWhole;
    }
    return traits;
  }

  const Rounding rounding_;
  const int64_t depth_;
  const int64_t length_;  // Of a row of the block.
  std::vector<double> block_;
  std::vector<double> panel_;
  std::vector<int> row_traits_;
  std::vector<int> column_traits_;
};

// T is double, or uint64_t for integers, whose sums wrap.
template <typename T>
class MatrixProduct {
 public:
  MatrixProduct(const Contraction& contraction, const Sizes& sizes, BoundedArray& result)
      : batch_(OffsetsOf(contraction.batch, contraction.axes, sizes)),
        rows_(OffsetsOf(contraction.rows, contraction.axes, sizes)),
        columns_(OffsetsOf(contraction.columns, contraction.axes, sizes)),
        depth_(CountPoints(contraction.depth, sizes)),
        result_(result) {}

  absl::Status Run(const std::optional<Rounding>& rounding, Interpreter& left, Interpreter& right) {
    const int64_t rows = std::ssize(rows_);
    const int64_t columns = std::ssize(columns_);
    const int64_t panel_columns = kMaxPanelElements / depth_ / kTileColumns * kTileColumns;
    block_.resize(std::min(rows + kTileColumns, kBlockRows) * depth_);
    panel_.resize(std::min(columns + kTileColumns, panel_columns) * depth_);
    if (rounding && (kReal || left.errors() != nullptr || right.errors() != nullptr)) {
      bound_.emplace(*rounding, depth_, right.errors() == nullptr, block_.size() / depth_,
                     panel_.size() / depth_);
      result_.AddErrors();
    }
    for (int64_t b = 0; b < std::ssize(batch_); ++b) {
      for (int64_t column = 0; column < columns; column += panel_columns) {
        const int64_t width = std::min(panel_columns, columns - column);
        WHET_RETURN_IF_ERROR(FillPanel(right, b * columns + column, width));
        for (int64_t row = 0; row < rows; row += kBlockRows) {
          const int64_t height = std::min(kBlockRows, rows - row);
          WHET_RETURN_IF_ERROR(FillBlock(left, /*left=*/true, b * rows + row, height));
          Multiply(batch_[b], std::span(rows_).subspan(row, height),
                   std::span(columns_).subspan(column, width));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr bool kReal = std::is_same_v<T, double>;

  absl::Status FillBlock(Interpreter& factor, bool left, int64_t first, int64_t count) {
    return factor.Run(first * depth_, count * depth_, [&](int64_t done, const Lanes& lanes, int n) {
      if constexpr (kReal) {
        std::copy_n(lanes.reals, n, &block_[done]);
      } else {
        std::copy_n(lanes.integers, n, &block_[done]);
      }
      if (bound_) bound_->Fill(left, done, {lanes, factor.errors()}, n);
    });
  }

  // The panel holds strips of kTileColumns columns, each as depth_ short rows.
  absl::Status FillPanel(Interpreter& factor, int64_t first, int64_t count) {
    for (int64_t strip = 0; strip < count; strip += kTileColumns) {
      const int64_t width = std::min(kTileColumns, count - strip);
      WHET_RETURN_IF_ERROR(FillBlock(factor, /*left=*/false, first + strip, width));
      TransposeStrip(block_.data(), width, depth_, &panel_[strip * depth_]);
      if (bound_) bound_->MoveBlockToPanel(strip, width);
    }
    return absl::OkStatus();
  }

  // Tiles at the edges compute with stale values too, and drop those results.
  void Multiply(int64_t base, std::span<const int64_t> rows, std::span<const int64_t> columns) {
    T tile[kTileRows * kTileColumns];
    double spreads[kTileRows * kTileColumns];
    for (int64_t column = 0; column < std::ssize(columns); column += kTileColumns) {
      for (int64_t row = 0; row < std::ssize(rows); row += kTileRows) {
        if constexpr (kReal) {
          MultiplyRealTile(&block_[row * depth_], &panel_[column * depth_], depth_, tile);
        } else {
          MultiplyIntegerTile(&block_[row * depth_], &panel_[column * depth_], depth_, tile);
        }
        if (bound_) bound_->MultiplyTile(row, column, spreads);
        for (int64_t r = 0; r < std::min(kTileRows, std::ssize(rows) - row); ++r) {
          for (int64_t c = 0; c < std::min(kTileColumns, std::ssize(columns) - column); ++c) {
            const int64_t offset = base + rows[row + r] + columns[column + c];
            const double value = Store(offset, tile[r * kTileColumns + c]);
            if (!bound_) continue;
            result_.errors->SetReal(
                offset, bound_->Error(row + r, column + c, value, spreads[r * kTileColumns + c]));
          }
        }
      }
    }
  }

  // Both return the value.
  double Store(int64_t offset, double value) {
    result_.values.SetReal(offset, value);
    return value;
  }
  double Store(int64_t offset, uint64_t value) {
    result_.values.SetInteger(offset, static_cast<int64_t>(value));
    return static_cast<double>(static_cast<int64_t>(value));
  }

  const std::vector<int64_t> batch_;
  const std::vector<int64_t> rows_;
  const std::vector<int64_t> columns_;
  const int64_t depth_;
  BoundedArray& result_;
  std::vector<T> block_;
  std::vector<T> panel_;
  std::optional<ProductBound> bound_;
};

}  // namespace

std::optional<Contraction> MatchContraction(std::vector<Var> axes, Expr expr,
                                            const Environment& environment) {
  const Sizes& sizes = environment.sizes;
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
  const std::set<Var> in_left = environment.AxesOf(contraction.left);
  const std::set<Var> in_right = environment.AxesOf(contraction.right);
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

absl::Status Contract(const Contraction& contraction, const Sizes& sizes,
                      const std::optional<Rounding>& rounding, Interpreter& left,
                      Interpreter& right, BoundedArray& result) {
  return IsFloat(result.values.type())
             ? MatrixProduct<double>(contraction, sizes, result).Run(rounding, left, right)
             : MatrixProduct<uint64_t>(contraction, sizes, result).Run(rounding, left, right);
}

}  // namespace whet::reference
