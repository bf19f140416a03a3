// Pooling over a sliding window.

#include "compiler/ir/scales.h"
#include "compiler/onnx/operators/extremes.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/shortcut.h"
#include "compiler/onnx/operators/window.h"

namespace whet::importer {
namespace {

absl::StatusOr<Window> ReadPoolWindow(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  return ReadWindow(node, Part(x.shape, 2), std::nullopt, node.Flag("ceil_mode"));
}

// Reduces `term` over the input positions, padding included, of the window for `at`.
Expr OverWindow(Op op, const Window& window, const Indices& at, const Body& term) {
  return ReduceOver(op, window.kernel, [&](const Indices& tap) {
    return term(Join(Part(at, 0, 2), window.Source(Part(at, 2), tap)));
  });
}

Expr Pooled(Op op, const Tensor& x, const Window& window, const Indices& at) {
  return OverWindow(op, window, at, [&](const Indices& source) {
    return Cast(Computed(x.type), PaddedRead(x, source, Identity(op, x.type)));
  });
}

// `offset` in `shape`, with the spatial axes in the opposite order.
Expr ColumnMajor(const Expr& offset, const Shape& shape) {
  Expr rest = offset;
  Expr spatial = Like(offset, 0);
  for (size_t i = shape.size(); i-- > 2;) {
    const Expr extent = Number(Type::kI64, shape[i]);
    spatial = spatial * extent + Binary(Op::kRem, rest, extent);
    rest = rest / extent;
  }
  return rest * Number(Type::kI64, ElementCount(Part(shape, 2))) + spatial;
}

absl::Status ImportMaxPool(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Window window, ReadPoolWindow(node));
  const bool column_major = node.Flag("storage_order");
  const Shape shape = Join(Part(x.shape, 0, 2), window.output);
  const Op op = KeepingNan(Op::kMaxOf, x.type);
  const Body highest = [&](const Indices& at) { return Pooled(op, x, window, at); };
  if (!node.wants_output(1)) return node.Result(x.type, shape, highest);

  const Tensor best = node.Stage("max", x.type, shape, highest);
  const Tensor first = node.Stage("first", Type::kI64, shape, [&](const Indices& at) {
    return OverWindow(Op::kMinOf, window, at, [&](const Indices& source) {
      const Expr none = Identity(Op::kMinOf, Type::kI64);
      const Expr position =
          PositionIfBest(op, Cast(Computed(x.type), Read(x, source)), Load(best, at),
                         IndexValue(Flatten(source, x.shape)), none);
      Indices inside = source;
      for (int i = 0; i < Rank(x); ++i) inside.push_back(x.shape[i] - 1 - source[i]);
      return When(inside, position, none);
    });
  });
  WHET_RETURN_IF_ERROR(node.Forward(best));
  if (!column_major) return node.Forward(first, 1);
  return node.Result(
      Type::kI64, shape, [&](const Indices& at) { return ColumnMajor(Read(first, at), x.shape); },
      1);
}

// How many taps of the window for `at` lie in the input, or in its padding too.
Index CountTaps(const Window& window, const Shape& input, const Indices& at, bool with_padding) {
  const Indices starts = window.Source(at, Indices(at.size()));
  Index count = 1;
  for (size_t i = 0; i < at.size(); ++i) {
    const Index end = with_padding ? input[i] + window.after[i] : input[i];
    const Index skipped = with_padding ? 0 : Max(CeilDiv(-starts[i], window.dilations[i]), 0);
    count =
        count * (Min(CeilDiv(end - starts[i], window.dilations[i]), window.kernel[i]) - skipped);
  }
  return count;
}

absl::Status ImportAveragePool(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Window window, ReadPoolWindow(node));
  const bool with_padding = node.Flag("count_include_pad");
  const Type type = Computed(x.type);
  const Body taps = [&](const Indices& at) {
    return Number(type, CountTaps(window, Part(x.shape, 2), at, with_padding));
  };
  const Tensor count = node.NarrowStage("count", type, window.output, taps);
  const Tensor share = node.NarrowStage(
      "share", type, window.output, [&](const Indices& at) { return Literal(type, 1) / taps(at); });
  const auto element = [&](const Tensor& table, const Indices& at) {
    return node.builder().KnownSingle(table).value_or(Load(table, at));
  };
  const Body scaled = [&](const Indices& at) {
    return Pooled(Op::kSum, x, window, at) * element(share, at);
  };
  const Body divided = [&](const Indices& at) {
    const Expr divisor = element(count, at);
    return HasExactReciprocal(divisor) ? scaled(at) : Pooled(Op::kSum, x, window, at) / divisor;
  };
  return ResultWithShortcut(node, x.type, Join(Part(x.shape, 0, 2), window.output), divided,
                            scaled);
}

}  // namespace

std::vector<Operator> PoolOperators() {
  return {{"AveragePool", "f", ImportAveragePool}, {"MaxPool", "n", ImportMaxPool}};
}

}  // namespace whet::importer
