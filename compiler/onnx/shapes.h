// Arithmetic on shapes that may hold symbols, and the few idioms that operators write stages in.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/index_bounds.h"

namespace whet::importer {

using Indices = std::vector<Index>;
// The value at a position.
using Body = std::function<Expr(const Indices&)>;

inline int Rank(const Tensor& tensor) { return static_cast<int>(tensor.shape.size()); }
bool IsSingle(const Tensor& tensor);
bool IsEmpty(const Shape& shape);

// The axes from `begin` up to `end`, or to the last.
Indices Part(const Indices& indices, int begin, std::optional<int> end = std::nullopt);
Indices Join(Indices first, const Indices& second);
Indices Replace(Indices indices, int axis, Index index);

// Min and Max that also know the ranges of the symbols.
Extent Least(const Extent& a, const Extent& b, const SymbolRanges& ranges);
Extent Greatest(const Extent& a, const Extent& b, const SymbolRanges& ranges);
// The q for which q * divisor is `dividend` whatever the symbols are, if there is one.
std::optional<Extent> DivideExactly(const Extent& dividend, const Extent& divisor);
// Whether an index is small enough to go on computing with. Without this limit, a model could
// square an index at every node.
bool IsTractable(const Index& index);

absl::Status CheckRankLimit(const Shape& shape);
// The element of a tensor of `shape` that is broadcast to `at`.
Indices Aligned(const Shape& shape, const Indices& at);
// The element of a tensor of shape `from` that a reshape to `to` puts at `at`.
Indices Reshaped(const Shape& from, const Shape& to, const Indices& at);

// The type that arithmetic on `type` is done in.
inline Type Computed(Type type) { return IsHalfFloat(type) ? Type::kF32 : type; }
// A broadcasting read, ready for arithmetic.
Expr Load(const Tensor& tensor, const Indices& at);
// A literal of the type of `like`.
inline Expr Like(const Expr& like, double value) { return Literal(like->type, value); }
// `index` as a value of `type`. It is a literal if the index is constant.
Expr Number(Type type, const Index& index);
// Reduces `term` over every position in `extents`. An extent of 1 gets no variable.
Expr ReduceOver(Op op, const Shape& extents, const Body& term);
// Combines one or more terms in a balanced tree, so that many of them do not nest deeply.
Expr Combine(std::span<const Expr> terms, const std::function<Expr(Expr, Expr)>& combine);

}  // namespace whet::importer
