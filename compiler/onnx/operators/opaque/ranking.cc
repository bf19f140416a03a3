// Operators that take the best of a tensor's elements, in order.
#include <algorithm>

#include "compiler/ir/limits.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/extremes.h"
#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/constants.h"
#include "compiler/onnx/operators/opaque/parts.h"
#include "compiler/onnx/operators/rearrange.h"

namespace whet::importer {
namespace {

constexpr int64_t kTypicalDetections = 100;

// Whether `a` comes before `b` in a routine's rising order.
Expr ComesBefore(const Expr& a, const Expr& b) {
  Expr less = Binary(Op::kLt, a, b);
  if (!IsFloat(a->type)) return less;
  return Binary(Op::kOr, less, Binary(Op::kAnd, Binary(Op::kEq, a, a), IsNan(b)));
}

// What TopKCall gives, in quadratic time: an element's place is the number of those that beat it.
Tensor TopKByCounting(Node& node, const Tensor& x, const Extent& k, bool largest) {
  const int last = Rank(x) - 1;
  const auto beats = [&](const Expr& a, const Expr& b) {
    return largest ? ComesBefore(b, a) : ComesBefore(a, b);
  };
  const Tensor places = node.Stage("places", Type::kI64, x.shape, [&](const Indices& at) {
    return ReduceOver(Op::kSum, {x.shape[last]}, [&](const Indices& other) {
      const Expr own = Read(x, at);
      const Expr rival = Read(x, Replace(at, last, other[0]));
      return Cast(Type::kI64, When({at[last] - other[0] - 1}, Unary(Op::kNot, beats(own, rival)),
                                   beats(rival, own)));
    });
  });
  return node.Stage("positions", Type::kI64, Replace(x.shape, last, k), [&](const Indices& at) {
    return ReduceOver(Op::kSum, {x.shape[last]}, [&](const Indices& position) {
      const Expr place = Read(places, Replace(at, last, position[0]));
      return Select(Binary(Op::kEq, place, Number(Type::kI64, at[last])),
                    Number(Type::kI64, position[0]), Like(place, 0));
    });
  });
}

// The same for a `k` of 1, by two reductions.
Tensor PositionOfExtreme(Node& node, const Tensor& x, bool largest) {
  const Axes axes(x.shape, {Rank(x) - 1});
  const Op op = largest ? KeepingNan(Op::kMaxOf, x.type) : Op::kMinOf;
  const Tensor best = node.Stage("best", x.type, axes.kept(), [&](const Indices& at) {
    return axes.Reduce(op, at, [&](const Indices& position) { return Read(x, position); });
  });
  return node.Stage("positions", Type::kI64, axes.kept(), [&](const Indices& at) {
    const Expr none = Identity(Op::kMinOf, Type::kI64);
    const Expr first = axes.Reduce(Op::kMinOf, at, [&](const Indices& position) {
      const Expr value = Read(x, position);
      const Expr own = Number(Type::kI64, position.back());
      return largest ? PositionIfBest(op, value, Read(best, at), own, none)
                     : Select(Binary(Op::kEq, value, Read(best, at)), own, none);
    });
    // Where all are NaN, none is the smallest.
    return Select(Binary(Op::kEq, first, none), Like(first, 0), first);
  });
}

absl::StatusOr<Extent> RequestedK(Node& node) {
  if (node.opset() >= 10) {
    if (!node.has_input(1)) return BadInput("input 1 is missing");
    return SizeInput(node, 1, 0, "k");
  }
  if (node.has_input(1)) return BadInput("k is an input only from opset 10");
  const std::optional<int64_t> k = node.Find<int64_t>("k");
  if (!k) return BadInput("the attribute 'k' is missing");
  return AtLeast(node, std::clamp(*k, -kMaxTensorElements, kMaxTensorElements), 0, "k");
}

absl::Status ImportTopK(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), -1));
  const int last = Rank(x) - 1;
  const Extent& length = x.shape[axis];
  const bool largest = node.Flag("largest", true);
  node.Ignore("sorted");
  WHET_ASSIGN_OR_RETURN(Extent k, RequestedK(node));
  if (k.is_constant()) {
    WHET_RETURN_IF_ERROR(AtLeast(node, length, k, "the length of the axis").status());
  } else {
    WHET_ASSIGN_OR_RETURN(k, AtMost(node, k, length, "k"));
  }
  const Tensor rows = ComparableTensor(node, x, axis, last);
  Tensor positions;
  if (IsBetterDoneAhead(node.builder(), {rows}, ElementCount(x.shape) * (length + k))) {
    positions = TopKByCounting(node, rows, k, largest);
  } else if (k == 1 && axis != last) {
    // This needs no transposed copy, and is vectorised across rows.
    positions = PositionOfExtreme(node, rows, largest);
  } else {
    WHET_ASSIGN_OR_RETURN(positions,
                          CallRoutine(node, TopKCall(node.PartName("best"), rows, k, largest)));
    LimitToAxis(node, positions, length);
  }
  const Shape shape = Replace(x.shape, axis, k);
  const Body position = [&](const Indices& at) {
    return Read(positions, MoveAxis(at, axis, last));
  };
  WHET_RETURN_IF_ERROR(axis == last ? node.Forward(positions, 1)
                                    : node.Result(Type::kI64, shape, position, 1));
  return RearrangedResult(node, shape, [&](const Tensor& from, const Indices& at, const Expr&) {
    return AtChecked(position(at), length,
                     [&](const Index& index) { return Read(from, Replace(at, axis, index)); });
  });
}

// An optional input of one element, which counts as 0 if it is missing.
Expr SettingOf(const Node& node, int position, Type type) {
  if (!node.has_input(position)) return Literal(type, 0);
  const Tensor& setting = node.input(position);
  return Cast(type, Read(setting, Indices(setting.shape.size())));
}

// The limit on the boxes of a class, brought between 0 and their number.
absl::StatusOr<Extent> MostKeptBoxes(Node& node, const Extent& boxes) {
  if (!node.has_input(2)) return Extent(0);
  Builder& builder = node.builder();
  const std::optional<Expr> known = builder.KnownSingle(node.input(2));
  if (known && (*known)->op == Op::kLiteral) {
    const int64_t most = std::max<int64_t>((*known)->integer, 0);
    return most >= kMaxOpenSize ? boxes : Least(most, boxes, node.ranges());
  }
  if (const std::optional<Extent> most = known ? AsExtent(*known) : std::nullopt) {
    return Least(Greatest(*most, 0, node.ranges()), boxes, node.ranges());
  }
  const Tensor clamped = node.Stage("most", Type::kI64, {}, [&](const Indices&) {
    const Expr most = SettingOf(node, 2, Type::kI64);
    return Binary(Op::kMin, Binary(Op::kMax, most, Like(most, 0)), Number(Type::kI64, boxes));
  });
  WHET_RETURN_IF_ERROR(node.failure());
  return builder.SizeFrom(clamped, Cat(Escaped(node.name()), ".most"),
                          DimensionUpTo(builder, boxes, kTypicalDetections));
}

absl::Status CheckOverlapThreshold(Node& node) {
  if (!node.has_input(3)) return absl::OkStatus();
  Builder& builder = node.builder();
  builder.LimitValues(node.input(3), {0, 1});
  const Tensor outside = node.Stage("outside", Type::kBool, {}, [&](const Indices&) {
    const Expr threshold = SettingOf(node, 3, Type::kF32);
    return Unary(Op::kNot, Binary(Op::kAnd, Binary(Op::kLe, Like(threshold, 0), threshold),
                                  Binary(Op::kLe, threshold, Like(threshold, 1))));
  });
  WHET_RETURN_IF_ERROR(node.failure());
  if (const std::optional<Expr> known = builder.KnownSingle(outside)) {
    return IsLiteral(*known, 0) ? absl::OkStatus() : BadInput("iou_threshold must be from 0 to 1");
  }
  const std::string name = Escaped(node.name());
  WHET_ASSIGN_OR_RETURN(const Extent count,
                        builder.SizeFrom(outside, Cat(name, ".invalid"), {{0, 1}, {0}}));
  builder.AddCondition({-count,
                        {{"the number of iou_threshold values outside 0 to 1", count}},
                        Cat("must be 0 for ", name)});
  return absl::OkStatus();
}

absl::Status ImportNonMaxSuppression(Node& node) {
  Tensor boxes = node.input(0);
  Tensor scores = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(boxes, 3, 3));
  WHET_RETURN_IF_ERROR(CheckRank(scores, 3, 3));
  for (int position = 2; position < 5; ++position) {
    if (node.has_input(position)) WHET_RETURN_IF_ERROR(RequireSingle(node, position));
  }
  const int64_t centered = node.Int("center_point_box", 0);
  if (centered != 0 && centered != 1) return BadInput("center_point_box must be 0 or 1");
  WHET_ASSIGN_OR_RETURN(const Extent batches, Agree(node, boxes.shape[0], scores.shape[0],
                                                    "the batch size of the boxes"));
  WHET_ASSIGN_OR_RETURN(const Extent count,
                        Agree(node, boxes.shape[1], scores.shape[2], "the number of boxes"));
  WHET_ASSIGN_OR_RETURN(boxes, Conform(node, boxes, {batches, count, 4}));
  WHET_ASSIGN_OR_RETURN(scores, Conform(node, scores, {batches, scores.shape[1], count}));
  WHET_RETURN_IF_ERROR(node.failure());
  WHET_RETURN_IF_ERROR(CheckOverlapThreshold(node));
  WHET_ASSIGN_OR_RETURN(const Extent most, MostKeptBoxes(node, count));
  const Tensor thresholds = node.Stage("thresholds", Type::kF32, {2}, [&](const Indices& at) {
    return When({-at[0]}, SettingOf(node, 3, Type::kF32), SettingOf(node, 4, Type::kF32));
  });
  boxes = CastTensor(node, boxes, Type::kF32);
  scores = CastTensor(node, scores, Type::kF32);
  const OpaqueCall call =
      SuppressCall(node.PartName("kept"), boxes, scores, thresholds,
                   {.most = most, .centered = centered == 1, .filtered = node.has_input(4)});
  WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                        CallAndCut(node, call, {.most_typical = kTypicalDetections}));
  for (const Extent& extent : scores.shape) LimitToAxis(node, results[0], extent);
  return node.Forward(results[0]);
}

}  // namespace

std::vector<Operator> RankingOperators() {
  return {
      {"NonMaxSuppression", "ff|iff", ImportNonMaxSuppression},
      {"TopK", "n|i", ImportTopK},
  };
}

}  // namespace whet::importer
