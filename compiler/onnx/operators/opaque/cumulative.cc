// Running sums and products.
#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/constants.h"
#include "compiler/onnx/operators/opaque/parts.h"

namespace whet::importer {
namespace {

// Up to this length, taking each total by itself costs less than a call, and fuses.
constexpr int64_t kLongestFusedTotal = 8;
constexpr int64_t kTotalsInBlock = 32;

// What AccumulateCall gives, as expressions. Each total is that of the blocks before its own, which
// are accumulated in the same way, and of a part of its own block. The axis has a fixed length.
Tensor TotalsByBlocks(Node& node, const Tensor& x, const Accumulation& how, Type type) {
  const Op op = how.product ? Op::kProduct : Op::kSum;
  const Extent& length = x.shape[how.axis];
  const bool single = length.constant_term() <= kTotalsInBlock;
  const Extent span = single ? length : kTotalsInBlock;
  const auto term = [&](const Indices& at, const Index& position, const Indices& conditions) {
    return When(Join({length - 1 - position}, conditions),
                Cast(type, Read(x, Replace(at, how.axis, position))), Identity(op, type));
  };
  std::optional<Tensor> earlier;
  if (!single) {
    const Shape shape = Replace(x.shape, how.axis, CeilDiv(length, span));
    const Tensor blocks = node.Stage("blocks", type, shape, [&](const Indices& at) {
      return ReduceOver(op, {span},
                        [&](const Indices& k) { return term(at, at[how.axis] * span + k[0], {}); });
    });
    earlier = TotalsByBlocks(node, blocks, {how.axis, how.product, true, how.reverse}, type);
  }
  return node.Stage("totals", type, x.shape, [&](const Indices& at) {
    const Index block = single ? 0 : FloorDiv(at[how.axis], span);
    Expr own = ReduceOver(op, {span}, [&](const Indices& k) {
      const Index position = block * span + k[0];
      const Index lead = (at[how.axis] - position) * (how.reverse ? -1 : 1);
      return term(at, position, {lead - (how.exclusive ? 1 : 0)});
    });
    if (!earlier) return own;
    return Binary(Combiner(op), Read(*earlier, Replace(at, how.axis, block)), own);
  });
}

absl::Status ImportCumulative(Node& node, bool product) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, AxisInput(node, 1, Rank(x)));
  const Accumulation how{axis, product, node.Flag("exclusive"), node.Flag("reverse")};
  const Builder& builder = node.builder();
  const int64_t length = x.shape[axis].AsConstant().value_or(Index::kLimit);
  const Type type = RoutineType(x.type);
  if (IsEmpty(x.shape)) return node.Forward(x);
  if (length <= kLongestFusedTotal || IsPrepackable(builder, x) ||
      IsBetterDoneAhead(builder, {x}, ElementCount(x.shape) * kTotalsInBlock)) {
    // Factors that are taken in another order must not overflow on the way.
    const Type wide = product && IsFloat(type) ? Type::kF64 : type;
    return CastResult(node, TotalsByBlocks(node, x, how, wide), x.type);
  }
  WHET_ASSIGN_OR_RETURN(
      const Tensor totals,
      CallRoutine(node, AccumulateCall(node.PartName("totals"), CastTensor(node, x, type), how)));
  return CastResult(node, totals, x.type);
}

}  // namespace

std::vector<Operator> CumulativeOperators() {
  return {
      {"CumProd", "ni", [](Node& node) { return ImportCumulative(node, /*product=*/true); }},
      {"CumSum", "ni", [](Node& node) { return ImportCumulative(node, /*product=*/false); }},
  };
}

}  // namespace whet::importer
