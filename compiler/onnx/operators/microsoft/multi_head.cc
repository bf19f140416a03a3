// ONNX Runtime's forms of attention. Unlike the standard's, they lower the score of a masked key by
// a finite amount, so a query whose keys are all masked still attends to them.
#include <array>
#include <limits>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/attention/heads.h"
#include "compiler/onnx/operators/attention/rotary.h"
#include "compiler/onnx/operators/microsoft/parts.h"
#include "compiler/onnx/refusal.h"

namespace whet::importer::microsoft {
namespace {

constexpr std::string_view kSharedBufferRefusal =
    "a past that shares its buffer with the present is not supported; convert the model without "
    "past_present_share_buffer";

struct Masking {
  std::optional<Tensor> mask;
  std::optional<Tensor> bias;
  Extent past;  // The number of keys before the first query's own.
};

// A vector has the end of the keys for each of the batch. If it is twice as long, their starts
// follow. A third form goes on with offsets that only GPUs use.
absl::StatusOr<Body> KeptByBounds(Node& node, Tensor bounds, const Extent& batch) {
  const bool has_starts = bounds.shape[0] == 2 * batch;
  if (!has_starts && bounds.shape[0] != 3 * batch + 2) {
    WHET_ASSIGN_OR_RETURN(bounds, Conform(node, bounds, {batch}));
  }
  return Body([=](const Indices& at) {
    const Expr key = Number(bounds.type, at[3]);
    Expr kept = Binary(Op::kLt, key, Load(bounds, {at[0]}));
    if (!has_starts) return kept;
    return Binary(Op::kAnd, kept, Binary(Op::kLe, Load(bounds, {batch + at[0]}), key));
  });
}

// Whether `mask` keeps the score at a position.
absl::StatusOr<Body> KeptByMask(Node& node, Tensor mask, const Shape& scores, const Extent& past) {
  WHET_RETURN_IF_ERROR(CheckRank(mask, 1, 4));
  if (Rank(mask) == 1) return KeptByBounds(node, mask, scores[0]);
  if (Rank(mask) == 4) {
    // It has a row and a column for each position of the longest sequence.
    const Extent longest = mask.shape[3];
    WHET_ASSIGN_OR_RETURN(mask, Conform(node, mask, {scores[0], 1, longest, longest}));
    WHET_RETURN_IF_ERROR(AtMost(node, scores[3], longest, "the number of keys").status());
    mask = node.Stage("mask", mask.type, {scores[0], scores[2], scores[3]}, [&](const Indices& at) {
      return PaddedRead(mask, {at[0], 0, past + at[1], at[2]}, Literal(mask.type, 0));
    });
  }
  const auto select = [by_query = Rank(mask) == 3](const Indices& at) {
    return by_query ? Indices{at[0], at[2], at[3]} : Indices{at[0], at[3]};
  };
  WHET_ASSIGN_OR_RETURN(mask, Conform(node, mask, select(scores)));
  return Body([=](const Indices& at) {
    return Binary(Op::kLt, Literal(mask.type, 0), Load(mask, select(at)));
  });
}

// What the mask and the attribute 'unidirectional' add to the scores, if anything.
absl::StatusOr<std::optional<Tensor>> MaskingBias(Node& node, const Masking& masking,
                                                  const Tensor& scores) {
  const double filter = node.Real("mask_filter_value", -10000);
  const bool causal = node.Flag("unidirectional");
  const Shape& shape = scores.shape;
  Body kept;
  // One value for all keys leaves their softmax as it is.
  if (masking.mask && (Rank(*masking.mask) != 2 || masking.mask->shape[1] != 1)) {
    WHET_ASSIGN_OR_RETURN(kept, KeptByMask(node, *masking.mask, shape, masking.past));
  }
  if (!kept && !causal) return std::optional<Tensor>();
  const Type type = Computed(scores.type);
  return std::optional(node.NarrowStage("masking", type, shape, [&](const Indices& at) {
    const Expr zero = Literal(type, 0);
    Expr value = kept ? Select(kept(at), zero, Literal(type, filter)) : zero;
    if (!causal) return value;
    Expr later = Literal(type, std::numeric_limits<float>::lowest());
    // The last query sees every key, also where there are more keys than queries.
    if (masking.past + shape[2] != shape[3]) later = When({at[2] + 1 - shape[2]}, value, later);
    return When({masking.past + at[2] - at[3]}, value, later);
  }));
}

// Sets output 0, and returns the scores that enter the softmax.
absl::StatusOr<Tensor> Attend(Node& node, Heads heads, const Masking& masking) {
  WHET_ASSIGN_OR_RETURN(heads, MatchHeads(node, heads));
  const double scale = node.Real("scale", 0);
  WHET_ASSIGN_OR_RETURN(
      Tensor scores, ScaledScores(node, heads, scale == 0 ? std::nullopt : std::optional(scale)));
  WHET_ASSIGN_OR_RETURN(const std::optional<Tensor> masked, MaskingBias(node, masking, scores));
  WHET_ASSIGN_OR_RETURN(scores, Plus(node, scores, masking.bias));
  scores = AddToScores(node, scores, masked);
  WHET_ASSIGN_OR_RETURN(const Tensor weights, Apply(node, "Softmax", {scores}));
  WHET_ASSIGN_OR_RETURN(const Tensor sums, Apply(node, "MatMul", {weights, heads.value}));
  WHET_RETURN_IF_ERROR(node.Forward(JoinHeads(node, sums)));
  return scores;
}

// `projected` has the queries, keys and values side by side.
absl::StatusOr<Heads> SplitProjection(Node& node, const Tensor& projected) {
  WHET_RETURN_IF_ERROR(CheckRank(projected, 3, 3));
  WHET_ASSIGN_OR_RETURN(const Extent count, ReadHeadCount(node, "num_heads"));
  Shape widths;
  if (const auto given = node.Find<std::vector<int64_t>>("qkv_hidden_sizes")) {
    if (given->size() != 3) return BadInput("qkv_hidden_sizes must have 3 elements");
    widths.assign(given->begin(), given->end());
  } else {
    WHET_ASSIGN_OR_RETURN(const Extent third,
                          Quotient(node, projected.shape[2], 3, "the width of the weights"));
    widths.assign(3, third);
  }
  WHET_ASSIGN_OR_RETURN(std::vector<Tensor> parts,
                        ApplyForOutputs(node, "Split", 3, {projected, IntegerList(node, widths)},
                                        {{"axis", int64_t{2}}}));
  for (Tensor& part : parts) {
    WHET_ASSIGN_OR_RETURN(part, SplitHeads(node, part, count));
  }
  return Heads{parts[0], parts[1], parts[2]};
}

// GPT-NeoX's rotation: pair i of n is turned by the position times 10000^(-i/n).
absl::Status RotateByPosition(Node& node, const Extent& past, Heads& heads) {
  const int64_t given = node.Int("rotary_embedding_dim", 0);
  if (!node.Flag("do_rotary")) return absl::OkStatus();
  if (given < 0) return BadInput("rotary_embedding_dim cannot be negative");
  const Extent turned = given == 0 ? heads.query.shape[3] : given;
  const Extent pairs = FloorDiv(turned, 2);
  const auto real = [](const Index& index) { return Number(Type::kF32, index); };
  const Tensor speeds = node.Stage("speeds", Type::kF32, {pairs}, [&](const Indices& at) {
    return Binary(Op::kPow, real(10000), real(-at[0]) / real(pairs));
  });
  const auto table = [&](Op op) {
    return node.Stage("angles", Type::kF32, {heads.query.shape[2], pairs}, [&](const Indices& at) {
      return Unary(op, real(past + at[0]) * Load(speeds, at));
    });
  };
  const Rotation rotation{table(Op::kCos), table(Op::kSin)};
  WHET_ASSIGN_OR_RETURN(heads.query, RotatePairs(node, heads.query, turned, rotation));
  WHET_ASSIGN_OR_RETURN(heads.key, RotatePairs(node, heads.key, turned, rotation));
  return absl::OkStatus();
}

// As PrependPast, where one tensor has the keys and then the values along a new first axis.
absl::Status PrependStackedPast(Node& node, const std::optional<Tensor>& past, Heads& heads) {
  if (!past && !node.wants_output(1)) return absl::OkStatus();
  if (heads.key.shape != heads.value.shape) {
    return BadInput("keys and values must have one size if there is a past or a present");
  }
  Tensor present =
      node.Stage("stacked", heads.key.type, Join({2}, heads.key.shape), [&](const Indices& at) {
        return When({-at[0]}, Read(heads.key, Part(at, 1)), Read(heads.value, Part(at, 1)));
      });
  if (!past) return node.Forward(present, 1);
  WHET_ASSIGN_OR_RETURN(const Tensor earlier,
                        Conform(node, *past, Replace(present.shape, 3, past->shape[3])));
  WHET_ASSIGN_OR_RETURN(present, Apply(node, "Concat", {earlier, present}, {{"axis", int64_t{3}}}));
  const auto half = [&](std::string_view role, int which) {
    return node.Stage(role, present.type, Part(present.shape, 1),
                      [&](const Indices& at) { return Read(present, Join({which}, at)); });
  };
  heads.key = half("keys", 0);
  heads.value = half("values", 1);
  return node.Forward(present, 1);
}

absl::Status AttendToProjection(Node& node, const Tensor& projected, Masking masking,
                                const std::optional<Tensor>& past) {
  if (node.Flag("past_present_share_buffer")) return Refusal(kSharedBufferRefusal);
  if (past) {
    WHET_RETURN_IF_ERROR(CheckRank(*past, 5, 5));
    masking.past = past->shape[3];
  }
  WHET_ASSIGN_OR_RETURN(Heads heads, SplitProjection(node, projected));
  WHET_RETURN_IF_ERROR(RotateByPosition(node, masking.past, heads));
  WHET_RETURN_IF_ERROR(PrependStackedPast(node, past, heads));
  return Attend(node, heads, masking).status();
}

absl::Status ImportProjectingAttention(Node& node) {
  WHET_RETURN_IF_ERROR(CheckRank(node.input(1), 2, 2));
  WHET_ASSIGN_OR_RETURN(Tensor projected, Apply(node, "MatMul", {node.input(0), node.input(1)}));
  WHET_ASSIGN_OR_RETURN(projected, Plus(node, projected, OptionalInput(node, 2)));
  return AttendToProjection(node, projected, {OptionalInput(node, 3), OptionalInput(node, 5)},
                            OptionalInput(node, 4));
}

absl::Status ImportQuantizedAttention(Node& node) {
  WHET_RETURN_IF_ERROR(CheckRank(node.input(1), 2, 2));
  WHET_ASSIGN_OR_RETURN(
      const Tensor projected,
      ScaledIntegerProduct(node, {node.input(0), node.input(3), OptionalInput(node, 6)},
                           {node.input(1), node.input(4), OptionalInput(node, 7)}, node.input(2)));
  return AttendToProjection(node, projected, {OptionalInput(node, 5)}, OptionalInput(node, 8));
}

// The first three inputs, each with its part of the bias. Keys and values that are split into heads
// already come from an earlier run, and have their bias.
absl::StatusOr<Heads> ReadBiasedHeads(Node& node) {
  if (!node.has_input(1) || !node.has_input(2)) {
    return Refusal(
        "packed queries, keys and values are not supported; optimise the model for CPUs");
  }
  WHET_ASSIGN_OR_RETURN(const Extent count, ReadHeadCount(node, "num_heads"));
  std::array parts = {node.input(0), node.input(1), node.input(2)};
  Shape starts = {0};
  for (const Tensor& part : parts) {
    WHET_RETURN_IF_ERROR(CheckRank(part, 3, &part == parts.data() ? 3 : 4));
    starts.push_back(starts.back() + part.shape.back() * (Rank(part) == 4 ? count : 1));
  }
  std::optional<Tensor> bias = OptionalInput(node, 3);
  if (bias) {
    WHET_ASSIGN_OR_RETURN(bias, Conform(node, *bias, {starts.back()}));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    Tensor& part = parts[i];
    if (bias && Rank(part) == 3) {
      part = node.Stage("with_bias", part.type, part.shape, [&](const Indices& at) {
        return Load(part, at) + Load(*bias, {starts[i] + at[2]});
      });
    }
    WHET_ASSIGN_OR_RETURN(part, Rank(part) == 3
                                    ? SplitHeads(node, part, count)
                                    : Conform(node, part, Replace(part.shape, 1, count)));
  }
  return Heads{parts[0], parts[1], parts[2]};
}

absl::Status ImportMultiHeadAttention(Node& node) {
  if (node.has_input(8) || node.has_input(9)) return Refusal(kSharedBufferRefusal);
  WHET_ASSIGN_OR_RETURN(Heads heads, ReadBiasedHeads(node));
  WHET_ASSIGN_OR_RETURN(const Extent past, PrependPast(node, 6, heads));
  WHET_ASSIGN_OR_RETURN(
      const Tensor scores,
      Attend(node, heads, {OptionalInput(node, 4), OptionalInput(node, 5), past}));
  return node.Forward(scores, 3);
}

// The position of each token. One number alone is that of the first.
Tensor TokenPositions(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& given = node.input(1);
  if (Rank(given) > 1 || !IsSingle(given)) return given;
  node.builder().LimitValues(given, {0, 0});
  return node.Stage("positions", Type::kI64, {x.shape[Rank(x) - 2]}, [&](const Indices& at) {
    return Cast(Type::kI64, Load(given, at)) + Number(Type::kI64, at[0]);
  });
}

absl::Status ImportRotaryFromTables(Node& node) {
  node.Ignore("scale");  // ONNX Runtime uses neither of these in the result.
  node.Ignore("is_packed_batching");
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, 4));
  WHET_ASSIGN_OR_RETURN(const Rotation rotation,
                        LookUpRotation(node, node.input(2), node.input(3), TokenPositions(node)));
  Extent heads = node.Int("num_heads", 0);
  if (Rank(x) == 3 && (heads != 0 || node.Int("rotary_embedding_dim", 0) != 0)) {
    WHET_ASSIGN_OR_RETURN(heads, ReadHeadCount(node, "num_heads"));
  } else if (Rank(x) == 3) {
    WHET_ASSIGN_OR_RETURN(
        heads, Quotient(node, x.shape[2], 2 * node.input(2).shape[1], "the width of the input"));
  }
  return RotatedResult(node, heads, rotation);
}

}  // namespace

std::vector<Operator> MultiHeadOperators() {
  return {
      {"com.microsoft.Attention", "FF|FiFFi", ImportProjectingAttention},
      {"com.microsoft.MultiHeadAttention", "F|FFFiFFFii", ImportMultiHeadAttention},
      {"com.microsoft.QAttention", "qqFFF|iqqF", ImportQuantizedAttention},
      {"com.microsoft.RotaryEmbedding", "FiFF", ImportRotaryFromTables},
  };
}

}  // namespace whet::importer::microsoft
