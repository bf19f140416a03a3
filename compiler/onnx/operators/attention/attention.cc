// The standard's Attention and RotaryEmbedding, written as the products and the softmax that
// exporters write out, so that the same passes apply to both.
#include <array>
#include <limits>

#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/attention/heads.h"
#include "compiler/onnx/operators/attention/rotary.h"
#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// What limits the keys that a query sees.
struct Visibility {
  std::optional<Tensor> mask;     // Broadcasts to the scores.
  std::optional<Tensor> lengths;  // The number of keys that are not padding, for each of the batch.
  // How far keys may lie before and after the query's own position.
  std::optional<int64_t> before;
  std::optional<int64_t> after;

  bool MayHideRow() const { return mask || lengths || before; }
};

absl::StatusOr<Heads> ReadStandardHeads(Node& node) {
  const int rank = Rank(node.input(0));
  WHET_RETURN_IF_ERROR(CheckRank(node.input(0), 3, 4));
  std::vector<Tensor> split;
  for (const int position : {0, 1, 2}) {
    Tensor x = node.input(position);
    WHET_RETURN_IF_ERROR(CheckRank(x, rank, rank));
    const std::string attribute = position == 0 ? "q_num_heads" : "kv_num_heads";
    if (rank == 3) {
      WHET_ASSIGN_OR_RETURN(const Extent count, ReadHeadCount(node, attribute));
      WHET_ASSIGN_OR_RETURN(x, SplitHeads(node, x, count));
    } else if (const int64_t count = node.Int(attribute, 0); count != 0) {
      WHET_ASSIGN_OR_RETURN(x, Conform(node, x, Replace(x.shape, 1, count)));
    }
    split.push_back(x);
  }
  return Heads{split[0], split[1], split[2]};
}

// The mask as numbers to add to the scores. Keys beyond its end are hidden.
absl::StatusOr<Tensor> AdditiveMask(Node& node, const Shape& scores) {
  Tensor mask = node.input(3);
  WHET_RETURN_IF_ERROR(CheckRank(mask, 0, 4));
  const Type type = Computed(node.input(0).type);
  const Tensor numbers = node.Stage("mask", type, mask.shape, [&](const Indices& at) {
    if (mask.type != Type::kBool) return Load(mask, at);
    return Select(Read(mask, at), Literal(type, 0), Literal(type, kHiddenScore));
  });
  // Opset 23 has no short masks, so there a length of 1 is broadcast.
  if (Rank(mask) == 0 || mask.shape.back() == scores[3] ||
      (mask.shape.back() == 1 && node.opset() < 24)) {
    return BroadcastTo(node, numbers, scores);
  }
  WHET_RETURN_IF_ERROR(
      AtMost(node, mask.shape.back(), scores[3], "the length of the mask").status());
  mask = node.Stage(
      "padded_mask", type, Replace(mask.shape, Rank(mask) - 1, scores[3]),
      [&](const Indices& at) { return PaddedRead(numbers, at, Literal(type, kHiddenScore)); });
  return BroadcastTo(node, mask, scores);
}

absl::StatusOr<std::optional<int64_t>> ReadWindowSize(Node& node, const std::string& name) {
  const int64_t size = node.Int(name, -1);
  if (size < -1) return BadInput(name, " must be -1 or more");
  return size == -1 || size >= kMaxTensorElements ? std::nullopt : std::optional(size);
}

absl::StatusOr<Visibility> ReadVisibility(Node& node, const Shape& scores) {
  Visibility visibility;
  if (node.has_input(3)) {
    WHET_ASSIGN_OR_RETURN(visibility.mask, AdditiveMask(node, scores));
  }
  if (node.has_input(6)) {
    if (node.has_input(4)) return BadInput("nonpad_kv_seqlen cannot be used with past keys");
    WHET_ASSIGN_OR_RETURN(visibility.lengths, Conform(node, node.input(6), {scores[0]}));
  }
  WHET_ASSIGN_OR_RETURN(visibility.before, ReadWindowSize(node, "left_window_size"));
  WHET_ASSIGN_OR_RETURN(visibility.after, ReadWindowSize(node, "right_window_size"));
  if (node.Flag("is_causal")) visibility.after = 0;
  return visibility;
}

// `value` if the key is near enough to the query, which comes after `past` earlier positions.
Expr WithinWindow(const Visibility& visibility, const Extent& past, const Indices& at,
                  const Expr& value) {
  const Index ahead = at[3] - at[2] - past;
  Indices room;
  if (visibility.before) room.push_back(ahead + *visibility.before);
  if (visibility.after) room.push_back(*visibility.after - ahead);
  return When(room, value, Like(value, kHiddenScore));
}

// The same where only `length` of the keys are not padding, and the queries are the last of those.
Expr WithinLength(const Visibility& visibility, const Expr& length, const Extent& queries,
                  const Indices& at, const Expr& value) {
  const auto number = [](const Index& index) { return Number(Type::kI64, index); };
  const Index aligned =
      at[3] - at[2] + queries;  // The length for which the key is the query's own.
  Expr seen = Binary(Op::kLt, number(at[3]), length);
  if (visibility.before) {
    seen = Binary(Op::kAnd, seen, Binary(Op::kLe, length, number(aligned + *visibility.before)));
  }
  if (visibility.after) {
    seen = Binary(Op::kAnd, seen, Binary(Op::kLe, number(aligned - *visibility.after), length));
  }
  return Select(seen, value, Like(value, kHiddenScore));
}

std::optional<Tensor> VisibilityBias(Node& node, const Visibility& visibility, const Shape& scores,
                                     const Extent& past) {
  if (!visibility.lengths && !visibility.before && !visibility.after) return visibility.mask;
  const Type type = Computed(node.input(0).type);
  return node.NarrowStage("bias", type, scores, [&](const Indices& at) {
    const Expr value = visibility.mask ? Load(*visibility.mask, at) : Literal(type, 0);
    if (!visibility.lengths) return WithinWindow(visibility, past, at, value);
    const Expr length = Cast(Type::kI64, Load(*visibility.lengths, {at[0]}));
    return WithinLength(visibility, length, scores[2], at, value);
  });
}

// `x`, which has a row for each query, with zeros for the queries that see no key.
Tensor ClearHiddenRows(Node& node, const Tensor& x, const Tensor& bias) {
  const Axes keys(bias.shape, Rank(bias) > 0 ? std::vector{Rank(bias) - 1} : std::vector<int>());
  const Tensor highest = node.Stage("highest_bias", bias.type, keys.kept(), [&](const Indices& at) {
    return keys.Reduce(Op::kMaximumOf, at, [&](const Indices& key) { return Load(bias, key); });
  });
  return node.Stage("seen", x.type, x.shape, [&](const Indices& at) {
    const Expr best = Load(highest, at);
    const Expr value = Load(x, at);
    return Select(Binary(Op::kEq, best, Like(best, kHiddenScore)), Like(value, 0), value);
  });
}

Tensor SoftlyCapped(Node& node, const Tensor& scores, double cap) {
  if (cap <= 0) return scores;
  return node.Stage("capped", scores.type, scores.shape, [&](const Indices& at) {
    const Expr score = Load(scores, at);
    return Unary(Op::kTanh, score * Like(score, 1 / cap)) * Like(score, cap);
  });
}

absl::StatusOr<Tensor> WeightedValues(Node& node, const Tensor& weights, Tensor values) {
  if (values.type != weights.type) {
    values = node.Stage("values", weights.type, values.shape,
                        [&](const Indices& at) { return Read(values, at); });
  }
  return Apply(node, "MatMul", {weights, values});
}

absl::Status ImportAttention(Node& node) {
  node.Ignore("softmax_precision");
  const int64_t mode = node.Int("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) return BadInput("qk_matmul_output_mode must be 0 to 3");
  WHET_ASSIGN_OR_RETURN(Heads heads, ReadStandardHeads(node));
  WHET_ASSIGN_OR_RETURN(const Extent past, PrependPast(node, 4, heads));
  WHET_ASSIGN_OR_RETURN(heads, MatchHeads(node, heads));
  WHET_ASSIGN_OR_RETURN(const Visibility visibility, ReadVisibility(node, heads.ShapeOfScores()));
  const std::optional<Tensor> bias = VisibilityBias(node, visibility, heads.ShapeOfScores(), past);
  const auto cleared = [&](const Tensor& x) {
    return bias && visibility.MayHideRow() ? ClearHiddenRows(node, x, *bias) : x;
  };

  WHET_ASSIGN_OR_RETURN(const Tensor scores, ScaledScores(node, heads, node.Find<double>("scale")));
  const Tensor capped = SoftlyCapped(node, scores, node.Real("softcap", 0));
  const Tensor biased = AddToScores(node, capped, bias);
  WHET_ASSIGN_OR_RETURN(const Tensor weights, Apply(node, "Softmax", {biased}));
  WHET_RETURN_IF_ERROR(node.Forward(std::array{scores, capped, biased, cleared(weights)}[mode], 3));
  WHET_ASSIGN_OR_RETURN(const Tensor sums, WeightedValues(node, weights, heads.value));
  return node.Forward(Rank(node.input(0)) == 3 ? JoinHeads(node, cleared(sums)) : cleared(sums));
}

absl::Status ImportRotaryEmbedding(Node& node) {
  Rotation rotation{node.input(1), node.input(2)};
  if (node.has_input(3)) {
    WHET_ASSIGN_OR_RETURN(rotation,
                          LookUpRotation(node, node.input(1), node.input(2), node.input(3)));
  }
  if (Rank(node.input(0)) != 3) {
    node.Ignore("num_heads");
    return RotatedResult(node, 1, rotation);
  }
  WHET_ASSIGN_OR_RETURN(const Extent heads, ReadHeadCount(node, "num_heads"));
  return RotatedResult(node, heads, rotation);
}

}  // namespace

std::vector<Operator> AttentionOperators() {
  return {
      {"Attention", "FFf|aFfi", ImportAttention},
      {"RotaryEmbedding", "FFF|i", ImportRotaryEmbedding},
  };
}

}  // namespace whet::importer
