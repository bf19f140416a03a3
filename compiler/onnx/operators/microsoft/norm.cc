// Layer normalisations, joined with the residual sum or the embeddings before them.
#include <utility>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/microsoft/parts.h"

namespace whet::importer::microsoft {
namespace {

constexpr float kFusedEpsilon = 1e-12F;

// Sets output 0 to the RMS normalisation, and output `position` to the factor of each row.
absl::Status RmsResults(Node& node, const Tensor& x, const Tensor& scale, int axis, double epsilon,
                        int position) {
  const Axes axes(x.shape, AxisRange(axis, Rank(x)));
  const Body factor = [&](const Indices& at) {
    const Expr power =
        axes.Mean(at, [&](const Indices& along) { return Load(x, along) * Load(x, along); });
    return Like(power, 1) / Unary(Op::kSqrt, power + Like(power, epsilon));
  };
  WHET_RETURN_IF_ERROR(Deliver(node, Apply(node, "RMSNormalization", {x, scale},
                                           {{"axis", int64_t{axis}}, {"epsilon", epsilon}})));
  return node.Result(Type::kF32, axes.kept(), factor, position);
}

absl::Status ImportSimplifiedNorm(Node& node) {
  node.Ignore("stash_type");
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(node.input(0)), -1));
  return RmsResults(node, node.input(0), node.input(1), axis, node.Real("epsilon", 1e-5F), 1);
}

// The sum of the input, the skip and the bias, which is also output 3.
absl::StatusOr<Tensor> ResidualSum(Node& node, int bias_position) {
  Tensor biased = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(biased, 2, 3));
  Tensor other = node.input(1);
  // The bias came from a dense layer, which may be either of the two. With its bias back, that
  // layer has the key that it had before the fusion.
  const Stage* producer = node.builder().Producer(other);
  if (producer != nullptr && IsSumOfProducts(producer->body) && other.shape == biased.shape) {
    std::swap(biased, other);
  }
  WHET_ASSIGN_OR_RETURN(biased, Plus(node, biased, OptionalInput(node, bias_position)));
  WHET_ASSIGN_OR_RETURN(Tensor sum, Plus(node, biased, other));
  WHET_RETURN_IF_ERROR(node.Forward(sum, 3));
  return sum;
}

absl::Status ImportSkipNorm(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor sum, ResidualSum(node, 4));
  WHET_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      ApplyForOutputs(node, "LayerNormalization", 3, {sum, node.input(2), OptionalInput(node, 3)},
                      {{"epsilon", node.Real("epsilon", kFusedEpsilon)}}));
  for (const int i : {0, 1, 2}) WHET_RETURN_IF_ERROR(node.Forward(results[i], i));
  return absl::OkStatus();
}

absl::Status ImportSkipSimplifiedNorm(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor sum, ResidualSum(node, 3));
  const int last = Rank(sum) - 1;
  const Body no_mean = [](const Indices&) { return Literal(Type::kF32, 0); };
  WHET_RETURN_IF_ERROR(node.Result(Type::kF32, Replace(sum.shape, last, 1), no_mean, 1));
  return RmsResults(node, sum, node.input(2), last, node.Real("epsilon", kFusedEpsilon), 2);
}

// The inputs that both embedding operators have.
enum EmbeddingInput : int {
  kWordIds,
  kSegmentIds,
  kWordTable,
  kPositionTable,
  kSegmentTable,
  kNormScale,
  kNormShift,
  kTokenMask,
};

// Gives the floats for `part`, which is all or some rows of the weights at an input position.
using AsFloats = std::function<absl::StatusOr<Tensor>(const Tensor& part, int position)>;

absl::StatusOr<Tensor> EmbeddedRows(Node& node, int table, const Tensor& ids,
                                    const AsFloats& as_floats) {
  WHET_RETURN_IF_ERROR(CheckRank(node.input(table), 2, 2));
  WHET_RETURN_IF_ERROR(CheckRank(ids, 2, 2));
  WHET_ASSIGN_OR_RETURN(const Tensor rows, Apply(node, "Gather", {node.input(table), ids}));
  return as_floats(rows, table);
}

// The embeddings of the positions 0, 1, ...
absl::StatusOr<Tensor> EmbeddedPositions(Node& node, const AsFloats& as_floats) {
  const Tensor& table = node.input(kPositionTable);
  WHET_RETURN_IF_ERROR(CheckRank(table, 2, 2));
  const Extent& length = node.input(kWordIds).shape[1];
  WHET_ASSIGN_OR_RETURN(const Extent count,
                        AtMost(node, length, table.shape[0], "the number of tokens"));
  Tensor rows = node.Stage("positions", table.type, {count, table.shape[1]},
                           [&](const Indices& at) { return Read(table, at); });
  WHET_ASSIGN_OR_RETURN(rows, Conform(node, rows, {length, table.shape[1]}));
  return as_floats(rows, kPositionTable);
}

absl::StatusOr<Tensor> SumOfEmbeddings(Node& node, const std::optional<Tensor>& position_ids,
                                       const AsFloats& as_floats) {
  if (node.has_input(kSegmentIds) != node.has_input(kSegmentTable)) {
    return BadInput("segment ids and their embeddings must be given together");
  }
  WHET_ASSIGN_OR_RETURN(Tensor sum,
                        EmbeddedRows(node, kWordTable, node.input(kWordIds), as_floats));
  if (node.has_input(kSegmentIds)) {
    WHET_ASSIGN_OR_RETURN(const Tensor ids,
                          Conform(node, node.input(kSegmentIds), node.input(kWordIds).shape));
    WHET_ASSIGN_OR_RETURN(const Tensor segments, EmbeddedRows(node, kSegmentTable, ids, as_floats));
    WHET_ASSIGN_OR_RETURN(sum, Plus(node, sum, segments));
  }
  WHET_ASSIGN_OR_RETURN(const Tensor positions,
                        position_ids ? EmbeddedRows(node, kPositionTable, *position_ids, as_floats)
                                     : EmbeddedPositions(node, as_floats));
  return Plus(node, sum, positions);
}

// Output 1 is the number of ones in each row of the mask, which Attention takes as a length.
absl::Status CountTokens(Node& node) {
  const Shape& shape = node.input(kWordIds).shape;
  const Body none = [](const Indices&) { return Literal(Type::kI32, 0); };
  if (!node.has_input(kTokenMask)) return node.Result(Type::kI32, {shape[0]}, none, 1);
  WHET_ASSIGN_OR_RETURN(const Tensor mask, Conform(node, node.input(kTokenMask), shape));
  const Body count = [&](const Indices& at) {
    return ReduceOver(Op::kSum, {shape[1]}, [&](const Indices& k) {
      return Cast(Type::kI32, Binary(Op::kEq, Load(mask, Join(at, k)), Literal(mask.type, 1)));
    });
  };
  return node.Result(Type::kI32, {shape[0]}, count, 1);
}

absl::Status EmbedAndNormalize(Node& node, const std::optional<Tensor>& position_ids,
                               const AsFloats& as_floats) {
  for (const int position : {kWordTable, kPositionTable, kNormScale, kNormShift}) {
    if (!node.has_input(position)) return BadInput("input ", position, " is missing");
  }
  WHET_ASSIGN_OR_RETURN(const Tensor sum, SumOfEmbeddings(node, position_ids, as_floats));
  WHET_RETURN_IF_ERROR(CountTokens(node));
  WHET_RETURN_IF_ERROR(node.Forward(sum, 2));
  WHET_ASSIGN_OR_RETURN(const Tensor scale, as_floats(node.input(kNormScale), kNormScale));
  WHET_ASSIGN_OR_RETURN(const Tensor shift, as_floats(node.input(kNormShift), kNormShift));
  return Deliver(node, Apply(node, "LayerNormalization", {sum, scale, shift},
                             {{"epsilon", node.Real("epsilon", kFusedEpsilon)}}));
}

absl::Status ImportEmbedNorm(Node& node) {
  node.Ignore("mask_index_type");
  return EmbedAndNormalize(node, OptionalInput(node, 8),
                           [](const Tensor& part, int /*position*/) { return part; });
}

// The five weights have their scales from input 8 on, and their zero points from input 13 on.
absl::Status ImportQuantizedEmbedNorm(Node& node) {
  return EmbedAndNormalize(node, std::nullopt, [&](const Tensor& part, int position) {
    const int offset = position - kWordTable;
    return Apply(node, "DequantizeLinear",
                 {part, OptionalInput(node, 8 + offset), OptionalInput(node, 13 + offset)});
  });
}

}  // namespace

std::vector<Operator> NormOperators() {
  return {
      // ONNX Runtime writes this one in the standard domain.
      {"SimplifiedLayerNormalization", "ff", ImportSimplifiedNorm},
      {"com.microsoft.EmbedLayerNormalization", "i|iFFFFFii", ImportEmbedNorm},
      {"com.microsoft.QEmbedLayerNormalization", "i|iqqqqqiFFFFFqqqqq", ImportQuantizedEmbedNorm},
      {"com.microsoft.SkipLayerNormalization", "FFF|FF", ImportSkipNorm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", "FFF|F", ImportSkipSimplifiedNorm},
  };
}

}  // namespace whet::importer::microsoft
