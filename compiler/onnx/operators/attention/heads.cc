#include "compiler/onnx/operators/attention/heads.h"

#include <cmath>

#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"

namespace whet::importer {
namespace {

Tensor RepeatHeads(Node& node, const Tensor& x, const Extent& times) {
  if (times == 1) return x;
  return RearrangedStage(node, "repeated", x, Replace(x.shape, 1, x.shape[1] * times),
                         [&](const Tensor& from, const Indices& at, const Expr&) {
                           return Read(from, Replace(at, 1, FloorDiv(at[1], times)));
                         });
}

}  // namespace

absl::StatusOr<Extent> ReadHeadCount(Node& node, const std::string& name) {
  const int64_t count = node.Int(name, 0);
  if (count < 1) return BadInput(name, " must be given, and positive");
  return Extent(count);
}

absl::StatusOr<Tensor> SplitHeads(Node& node, const Tensor& x, const Extent& heads) {
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, 3));
  WHET_ASSIGN_OR_RETURN(const Extent features,
                        Quotient(node, x.shape[2], heads, Cat("the width of ", Quoted(x.name))));
  WHET_ASSIGN_OR_RETURN(const Tensor whole,
                        Conform(node, x, Replace(x.shape, 2, heads * features)));
  return RearrangedStage(node, "heads", whole, {x.shape[0], heads, x.shape[1], features},
                         [&](const Tensor& from, const Indices& at, const Expr&) {
                           return Read(from, {at[0], at[2], at[1] * features + at[3]});
                         });
}

Tensor JoinHeads(Node& node, const Tensor& x) {
  const Shape row = {x.shape[1], x.shape[3]};
  return node.Stage("joined", x.type, {x.shape[0], x.shape[2], ElementCount(row)},
                    [&](const Indices& at) {
                      const Indices place = Unflatten(at[2], row);
                      return Read(x, {at[0], place[0], at[1], place[1]});
                    });
}

absl::StatusOr<Heads> MatchHeads(Node& node, const Heads& heads) {
  const Shape& asked = heads.query.shape;
  const Shape offered = {asked[0], heads.key.shape[1], heads.key.shape[2]};
  WHET_ASSIGN_OR_RETURN(const Extent group,
                        Quotient(node, asked[1], offered[1], "the number of query heads"));
  Heads matched = heads;
  WHET_ASSIGN_OR_RETURN(matched.key, Conform(node, heads.key, Join(offered, {asked[3]})));
  WHET_ASSIGN_OR_RETURN(matched.value,
                        Conform(node, heads.value, Join(offered, {heads.value.shape[3]})));
  for (Tensor* shared : {&matched.key, &matched.value}) {
    WHET_ASSIGN_OR_RETURN(*shared, Conform(node, RepeatHeads(node, *shared, group),
                                           Replace(shared->shape, 1, asked[1])));
  }
  return matched;
}

absl::StatusOr<Extent> PrependPast(Node& node, int first, Heads& heads) {
  if (node.has_input(first) != node.has_input(first + 1)) {
    return BadInput("the past keys and the past values must be given together");
  }
  for (const int i : {0, 1}) {
    Tensor& present = i == 0 ? heads.key : heads.value;
    if (node.has_input(first)) {
      WHET_RETURN_IF_ERROR(CheckRank(node.input(first + i), 4, 4));
      const Shape shape = Replace(present.shape, 2, node.input(first).shape[2]);
      WHET_ASSIGN_OR_RETURN(const Tensor past, Conform(node, node.input(first + i), shape));
      WHET_ASSIGN_OR_RETURN(present,
                            Apply(node, "Concat", {past, present}, {{"axis", int64_t{2}}}));
    }
    WHET_RETURN_IF_ERROR(node.Forward(present, 1 + i));
  }
  return node.has_input(first) ? node.input(first).shape[2] : 0;
}

absl::StatusOr<Tensor> ScaledScores(Node& node, const Heads& heads, std::optional<double> scale) {
  WHET_ASSIGN_OR_RETURN(const Tensor keys, Apply(node, "Transpose", {heads.key},
                                                 {{"perm", std::vector<int64_t>{0, 1, 3, 2}}}));
  WHET_ASSIGN_OR_RETURN(Tensor products, Apply(node, "MatMul", {heads.query, keys}));
  const Extent& features = heads.query.shape[3];
  if (!scale && features.is_constant()) scale = 1 / std::sqrt(features.constant_term());
  if (scale == 1) return products;
  return node.Stage("scores", products.type, products.shape, [&](const Indices& at) {
    const Expr product = Load(products, at);
    return scale ? product * Like(product, *scale)
                 : product / Unary(Op::kSqrt, Number(product->type, features));
  });
}

Tensor AddToScores(Node& node, const Tensor& scores, const std::optional<Tensor>& bias) {
  if (!bias) return scores;
  return node.Stage("biased", scores.type, scores.shape, [&](const Indices& at) {
    return Load(scores, at) + Cast(Computed(scores.type), Load(*bias, at));
  });
}

}  // namespace whet::importer
