#include "compiler/onnx/operators/opaque/calls.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "compiler/ir/reference/opaque.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/opaque/constants.h"

namespace whet::importer {
namespace {

constexpr int64_t kTypicalWithoutHint = 64;
// Of a result of a call that is made when compiling.
constexpr int64_t kMostEvaluatedElements = 1 << 22;

int64_t TypicalOfBound(const Builder& builder, const Extent& bound) {
  std::set<std::string> symbols;
  bound.CollectSymbols(symbols);
  Substitution typical;
  for (const std::string& symbol : symbols) {
    const Dimension& dimension = builder.dimensions().at(symbol);
    typical.symbols[symbol] =
        dimension.typical.empty()
            ? std::clamp(kTypicalWithoutHint, dimension.range.lowest, dimension.range.highest)
            : dimension.typical[dimension.typical.size() / 2];
  }
  return Substitute(bound, typical).constant_term();
}

std::optional<std::vector<Array>> ResultsWhenCompiling(const Builder& builder,
                                                       const OpaqueCall& call) {
  if (!std::ranges::all_of(call.sizes, &Index::is_constant)) return std::nullopt;
  std::vector<Array> arguments;
  for (const Tensor& argument : call.arguments) {
    const std::optional<Array> value = ValueWhenCompiling(builder, argument);
    if (!value) return std::nullopt;
    arguments.push_back(*value);
  }
  std::vector<Array> results;
  for (const Tensor& result : call.results) {
    if (ElementCount(result.shape).constant_term() > kMostEvaluatedElements) return std::nullopt;
    results.emplace_back(result.type, Evaluate(result.shape, {}));
  }
  const absl::Status status =
      reference::EvaluateOpaque(call.routine, arguments, Evaluate(call.sizes, {}), results);
  return status.ok() ? std::optional(results) : std::nullopt;
}

Array FirstRowsOf(const Array& array, int64_t rows) {
  std::vector<int64_t> shape = array.shape();
  shape[0] = rows;
  Array part(array.type(), shape);
  std::copy_n(array.data(), part.byte_size(), part.data());
  return part;
}

absl::StatusOr<Extent> CountOfCall(Node& node, const std::vector<Tensor>& results,
                                   const Counting& counting) {
  Builder& builder = node.builder();
  const Extent& bound = results[0].shape[0];
  if (bound == 0) return bound;
  if (const std::optional<Extent> known = builder.Recall(counting.key)) return *known;
  WHET_ASSIGN_OR_RETURN(Extent count,
                        builder.SizeFrom(results.back(), Cat(Escaped(node.name()), ".count"),
                                         DimensionUpTo(builder, bound, counting.most_typical)));
  if (!counting.key.empty()) builder.Remember(counting.key, count);
  return count;
}

// The highest bit of a u64 is flipped, which makes the lowest of them the lowest i64.
Expr FlipIfUnsigned(Type type, const Expr& wide) {
  return type == Type::kU64 ? wide + IntegerLiteral(Type::kI64, LowestInteger(Type::kI64)) : wide;
}

}  // namespace

absl::StatusOr<Tensor> CallRoutine(Node& node, const OpaqueCall& call) {
  WHET_RETURN_IF_ERROR(node.failure());
  WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> results, node.builder().Call(call));
  return results[0];
}

absl::StatusOr<std::vector<Tensor>> CallAndCut(Node& node, const OpaqueCall& call,
                                               const Counting& counting) {
  WHET_RETURN_IF_ERROR(node.failure());
  Builder& builder = node.builder();
  if (const std::optional<std::vector<Array>> values = ResultsWhenCompiling(builder, call)) {
    std::vector<Tensor> constants;
    for (int i = 0; i + 1 < std::ssize(*values); ++i) {
      const Array& whole = (*values)[i];
      const Array value =
          i < counting.cut ? FirstRowsOf(whole, values->back().GetInteger(0)) : whole;
      constants.push_back(builder.AddConstant(call.results[i].name, value, /*learned=*/false));
    }
    return constants;
  }
  WHET_ASSIGN_OR_RETURN(std::vector<Tensor> results, builder.Call(call));
  WHET_ASSIGN_OR_RETURN(const Extent count, CountOfCall(node, results, counting));
  results.pop_back();
  for (int i = 0; i < counting.cut; ++i) {
    const Tensor whole = results[i];
    WHET_ASSIGN_OR_RETURN(
        results[i], builder.ViewOf(whole, Cat(whole.name, "/cut"), Replace(whole.shape, 0, count)));
  }
  return results;
}

Dimension DimensionUpTo(const Builder& builder, const Extent& bound, int64_t most_typical) {
  const int64_t highest = std::min(NumericBounds(bound, builder.ranges()).highest, Range::kOpen);
  const int64_t half = std::max<int64_t>(TypicalOfBound(builder, bound) / 2, 1);
  return {.range = {0, highest}, .typical = {std::min({half, most_typical, highest})}};
}

Tensor CastTensor(Node& node, const Tensor& x, Type type) {
  if (x.type == type) return x;
  return node.Stage("cast", type, x.shape, [&](const Indices& at) { return Read(x, at); });
}

absl::Status CastResult(Node& node, const Tensor& x, Type type) {
  if (x.type == type) return node.Forward(x);
  return node.Result(type, x.shape, [&](const Indices& at) { return Read(x, at); });
}

Expr Comparable(const Expr& value) {
  return FlipIfUnsigned(value->type, Cast(RoutineType(value->type), value));
}

Expr FromComparable(Type type, const Expr& value) {
  return Cast(type, FlipIfUnsigned(type, value));
}

Tensor ComparableTensor(Node& node, const Tensor& x, int from, int to) {
  if (x.type == RoutineType(x.type) && from == to) return x;
  return node.Stage("comparable", RoutineType(x.type), MoveAxis(x.shape, from, to),
                    [&](const Indices& at) { return Comparable(Read(x, MoveAxis(at, to, from))); });
}

Indices MoveAxis(Indices indices, int from, int to) {
  if (from == to) return indices;
  Index moved = indices[from];
  indices.erase(indices.begin() + from);
  indices.insert(indices.begin() + to, std::move(moved));
  return indices;
}

Expr AtChecked(const Expr& position, const Extent& extent,
               const std::function<Expr(const Index&)>& body) {
  const Var var("p", extent);
  return Lookup(var, position, body(var));
}

void LimitToAxis(Node& node, const Tensor& positions, const Extent& extent) {
  if (node.failed()) return;
  const int64_t least = std::max<int64_t>(NumericBounds(extent, node.ranges()).lowest, 1);
  node.builder().LimitValues(positions, {0, static_cast<double>(least - 1)});
}

absl::Status RequireSingle(Node& node, int position) {
  const Tensor& given = node.input(position);
  WHET_ASSIGN_OR_RETURN(Tensor single, Conform(node, given, Shape(given.shape.size(), 1)));
  node.ReplaceInput(position, std::move(single));
  return node.failure();
}

absl::StatusOr<int> AxisInput(const Node& node, int position, int rank) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Expr> given, node.Known(position));
  const std::optional<Extent> axis = given.size() == 1 ? AsExtent(given[0]) : std::nullopt;
  if (!axis) return BadInput("the axis must be a scalar");
  return NormalizeAxis(*axis, rank);
}

absl::StatusOr<Extent> SizeInput(Node& node, int position, int64_t lowest, std::string_view what) {
  WHET_RETURN_IF_ERROR(RequireSingle(node, position));
  WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(position));
  if (!IsTractable(given[0])) return BadInput(what, " is too large");
  return AtLeast(node, given[0], lowest, what);
}

}  // namespace whet::importer
