// Operators that write at positions held in a tensor. One outside its axis fails the run.
//
// Each sees its data as rows, and works out by an expression the row that each update is for.
#include <algorithm>
#include <set>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/constants.h"
#include "compiler/onnx/operators/opaque/parts.h"

namespace whet::importer {
namespace {

// Up to this many, comparing every row with every target costs less than a call, and fuses.
constexpr int64_t kMostFusedComparisons = 256;

struct Scattering {
  Tensor data;
  int row_axes;
  Tensor targets;
  Tensor updates;  // Its shape is that of `targets`, and then that of a row.

  Expr IsTarget(const Indices& update, const Indices& at) const {
    const Index row = Flatten(Part(at, 0, row_axes), Part(data.shape, 0, row_axes));
    return Binary(Op::kEq, Read(targets, update), Number(Type::kI64, row));
  }
};

Tensor ReplacedByComparing(Node& node, const Scattering& s) {
  const Shape& updates = s.targets.shape;
  const Tensor last =
      node.Stage("last", Type::kI64, Part(s.data.shape, 0, s.row_axes), [&](const Indices& at) {
        return ReduceOver(Op::kMaxOf, updates, [&](const Indices& update) {
          return Select(s.IsTarget(update, at), Number(Type::kI64, Flatten(update, updates)),
                        Number(Type::kI64, -1));
        });
      });
  return node.Stage("scattered", s.data.type, s.data.shape, [&](const Indices& at) {
    const Expr chosen = Read(last, Part(at, 0, s.row_axes));
    const Expr zero = Like(chosen, 0);
    const Extent count = ElementCount(updates);
    const Expr update = AtChecked(Binary(Op::kMax, chosen, zero), count, [&](const Index& index) {
      return Read(s.updates, Join(Reshaped(updates, {count}, {index}), Part(at, s.row_axes)));
    });
    return Select(Binary(Op::kLt, chosen, zero), Read(s.data, at), update);
  });
}

Tensor MergedByComparing(Node& node, const Scattering& s, Merge merge) {
  const Type type = s.data.type;
  const Op extreme = KeepingNan(merge == Merge::kMax ? Op::kMaxOf : Op::kMinOf, type);
  const Op op =
      merge == Merge::kAdd ? Op::kSum : (merge == Merge::kMultiply ? Op::kProduct : extreme);
  return node.Stage("scattered", type, s.data.shape, [&](const Indices& at) {
    const Expr merged = ReduceOver(op, s.targets.shape, [&](const Indices& update) {
      return Select(s.IsTarget(update, at), Read(s.updates, Join(update, Part(at, s.row_axes))),
                    Identity(op, type));
    });
    return Binary(Combiner(op), Read(s.data, at), merged);
  });
}

// What ScatterCall gives.
absl::StatusOr<Tensor> Scattered(Node& node, const Scattering& s, Merge merge) {
  const bool replaces = merge == Merge::kReplace;
  const Shape compared = replaces ? Part(s.data.shape, 0, s.row_axes) : s.data.shape;
  const Extent comparisons = ElementCount(compared) * ElementCount(s.targets.shape);
  // A large tensor is left to the routine, which need not copy it.
  const Extent operations = comparisons + ElementCount(s.data.shape);
  if (operations.AsConstant().value_or(Index::kLimit) > kMostFusedComparisons &&
      !IsBetterDoneAhead(node.builder(), {s.data, s.targets, s.updates}, operations)) {
    return CallRoutine(node, ScatterCall(node.PartName("scattered"), s.data, s.row_axes, s.targets,
                                         s.updates, merge));
  }
  return replaces ? ReplacedByComparing(node, s) : MergedByComparing(node, s, merge);
}

// Integers round down.
absl::Status ScatteredMeanResult(Node& node, Scattering s) {
  const Type type = s.data.type;
  if (type == Type::kBool) return BadInput("there is no mean of bool");
  const Type wide = IsFloat(type) ? Type::kF64 : Type::kI64;
  const auto ones = [&](const Shape& shape) {
    return node.Stage("ones", Type::kI64, shape,
                      [](const Indices&) { return Number(Type::kI64, 1); });
  };
  const Scattering counting{ones(Part(s.data.shape, 0, s.row_axes)), s.row_axes, s.targets,
                            ones(s.targets.shape)};
  WHET_ASSIGN_OR_RETURN(const Tensor counts, Scattered(node, counting, Merge::kAdd));
  s.data = CastTensor(node, s.data, wide);
  s.updates = CastTensor(node, s.updates, wide);
  WHET_ASSIGN_OR_RETURN(const Tensor sums, Scattered(node, s, Merge::kAdd));
  return node.Result(type, sums.shape, [&](const Indices& at) {
    const Expr sum = Cast(type == Type::kU64 ? type : wide, Read(sums, at));
    const Expr count = Cast(sum->type, Read(counts, Part(at, 0, s.row_axes)));
    if (IsFloat(type)) return sum / count;
    return sum / count -
           Cast(sum->type, Binary(Op::kLt, Binary(Op::kRem, sum, count), Like(sum, 0)));
  });
}

absl::Status ScatteredResult(Node& node, Scattering s, std::string_view reduction) {
  const Type type = s.data.type;
  if (IsEmpty(Part(s.data.shape, 0, s.row_axes))) {
    const Extent count = ElementCount(s.targets.shape);
    WHET_RETURN_IF_ERROR(AtMost(node, count, 0, "the number of updates to empty data").status());
  }
  if (IsEmpty(s.data.shape) || IsEmpty(s.updates.shape)) return node.Forward(s.data);
  if (reduction == "mean") return ScatteredMeanResult(node, s);
  if (reduction == "none") {
    WHET_ASSIGN_OR_RETURN(const Tensor result, Scattered(node, s, Merge::kReplace));
    return node.Forward(result);
  }
  if (type != Type::kBool && (reduction == "add" || reduction == "mul")) {
    s.data = CastTensor(node, s.data, RoutineType(type));
    s.updates = CastTensor(node, s.updates, RoutineType(type));
    WHET_ASSIGN_OR_RETURN(const Tensor result,
                          Scattered(node, s, reduction == "add" ? Merge::kAdd : Merge::kMultiply));
    return CastResult(node, result, type);
  }
  s.data = ComparableTensor(node, s.data);
  s.updates = ComparableTensor(node, s.updates);
  const Merge merge = reduction == "max" || reduction == "add" ? Merge::kMax : Merge::kMin;
  WHET_ASSIGN_OR_RETURN(const Tensor result, Scattered(node, s, merge));
  if (result.type == type) return node.Forward(result);
  return node.Result(type, result.shape,
                     [&](const Indices& at) { return FromComparable(type, Read(result, at)); });
}

std::string_view ScatterReduction(Node& node) {
  return node.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Expr CheckedPosition(const Expr& position, const Extent& extent) {
  return AtChecked(position, extent, [](const Index& index) { return Number(Type::kI64, index); });
}

// A negative position counts from the back.
Expr PositionFromFront(const Expr& position, const Extent& extent) {
  const Expr wide = Cast(Type::kI64, position);
  const Expr backwards = Binary(Op::kLt, wide, Like(wide, 0));
  return CheckedPosition(Select(backwards, wide + Number(Type::kI64, extent), wide), extent);
}

// The row at `at`, but at `position` along `axis`.
Expr RowWith(const Shape& rows, const Indices& at, int axis, const Expr& position) {
  const Extent stride = ElementCount(Part(rows, axis + 1));
  const Index rest = Flatten(Replace(at, axis, 0), rows);
  const Expr along = stride == 1 ? position : position * Number(Type::kI64, stride);
  return rest == 0 ? along : along + Number(Type::kI64, rest);
}

// Indices that were expanded along the last axes of the data move whole rows at once.
int AxesBeforeExpansion(const Builder& builder, const Tensor& positions, const Tensor& data,
                        int axis) {
  int count = Rank(positions);
  const Stage* stage = builder.Producer(positions);
  if (stage == nullptr) return count;
  const std::set<Var> used = FreeVars(stage->body);
  while (count > axis + 1 && !used.contains(stage->axes[count - 1]) &&
         positions.shape[count - 1] == data.shape[count - 1] &&
         ProveNonNegative(data.shape[count - 1] - 1, builder.ranges())) {
    --count;
  }
  return count;
}

absl::Status ImportScatterElements(Node& node, std::string_view reduction) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(data), 0));
  WHET_RETURN_IF_ERROR(CheckRank(positions, Rank(data), Rank(data)));
  for (int i = 0; i < Rank(data); ++i) {
    if (i == axis) continue;
    WHET_RETURN_IF_ERROR(
        AtMost(node, positions.shape[i], data.shape[i], Cat("axis ", i, " of the indices"))
            .status());
  }
  WHET_ASSIGN_OR_RETURN(const Tensor updates, Conform(node, node.input(2), positions.shape));
  LimitToAxis(node, positions, data.shape[axis]);
  const int row_axes = AxesBeforeExpansion(node.builder(), positions, data, axis);
  const Tensor targets =
      node.Stage("targets", Type::kI64, Part(positions.shape, 0, row_axes), [&](const Indices& at) {
        const Expr position = Read(positions, Join(at, Indices(Rank(data) - row_axes)));
        return RowWith(Part(data.shape, 0, row_axes), at, axis,
                       PositionFromFront(position, data.shape[axis]));
      });
  return ScatteredResult(node, {data, row_axes, targets, updates}, reduction);
}

absl::Status ImportScatterND(Node& node) {
  const Tensor& data = node.input(0);
  Tensor positions = node.input(1);
  const std::string_view reduction = ScatterReduction(node);
  WHET_RETURN_IF_ERROR(CheckRank(positions, 1));
  const Shape outer = Part(positions.shape, 0, Rank(positions) - 1);
  // The ranks decide this, even where the last extent of the indices is free.
  const int depth = Rank(positions) - 1 + Rank(data) - Rank(node.input(2));
  if (depth < 0 || depth > Rank(data)) {
    return BadInput("updates of shape ", Bracketed(node.input(2).shape),
                    " do not fit data of shape ", Bracketed(data.shape), " and indices of shape ",
                    Bracketed(positions.shape));
  }
  for (int axis = 0; axis < depth; ++axis) LimitToAxis(node, positions, data.shape[axis]);
  WHET_ASSIGN_OR_RETURN(positions, Conform(node, positions, Join(outer, {depth})));
  WHET_ASSIGN_OR_RETURN(const Tensor updates,
                        Conform(node, node.input(2), Join(outer, Part(data.shape, depth))));
  const Tensor targets = node.Stage("targets", Type::kI64, outer, [&](const Indices& at) {
    Expr row = Number(Type::kI64, 0);
    for (int axis = 0; axis < depth; ++axis) {
      const Extent& extent = data.shape[axis];
      const Expr position = PositionFromFront(Read(positions, Join(at, {axis})), extent);
      row = axis == 0 ? position : row * Number(Type::kI64, extent) + position;
    }
    return row;
  });
  return ScatteredResult(node, {data, depth, targets, updates}, reduction);
}

absl::Status ImportTensorScatter(Node& node) {
  const Tensor& cache = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(cache), -2));
  if (axis == 0) return BadInput("the axis cannot be that of the batch");
  const bool circular = node.Choice("mode", {"linear", "circular"}) == "circular";
  WHET_RETURN_IF_ERROR(CheckRank(node.input(1), Rank(cache), Rank(cache)));
  const Extent& room = cache.shape[axis];
  const Extent& length = node.input(1).shape[axis];
  WHET_RETURN_IF_ERROR(AtMost(node, length, room, "the length of the update").status());
  WHET_ASSIGN_OR_RETURN(const Tensor updates,
                        Conform(node, node.input(1), Replace(cache.shape, axis, length)));
  std::optional<Tensor> starts;
  if (node.has_input(2)) {
    LimitToAxis(node, node.input(2), room - length + 1);
    WHET_ASSIGN_OR_RETURN(starts, Conform(node, node.input(2), {cache.shape[0]}));
  }
  const Tensor targets =
      node.Stage("targets", Type::kI64, Part(updates.shape, 0, axis + 1), [&](const Indices& at) {
        const Expr size = Number(Type::kI64, room);
        Expr start = starts ? Cast(Type::kI64, Read(*starts, {at[0]})) : Like(size, 0);
        if (circular) start = Binary(Op::kRem, start, size) + size;
        Expr position = start + Number(Type::kI64, at[axis]);
        if (circular) position = Binary(Op::kRem, position, size);
        return RowWith(Part(cache.shape, 0, axis + 1), at, axis, CheckedPosition(position, room));
      });
  return ScatteredResult(node, {cache, axis + 1, targets, updates}, "none");
}

}  // namespace

std::vector<Operator> ScatterOperators() {
  return {
      {"Scatter", "AiA", [](Node& node) { return ImportScatterElements(node, "none"); }},
      {"ScatterElements", "AiA",
       [](Node& node) { return ImportScatterElements(node, ScatterReduction(node)); }},
      {"ScatterND", "AiA", ImportScatterND},
      {"TensorScatter", "AA|i", ImportTensorScatter},
  };
}

}  // namespace whet::importer
