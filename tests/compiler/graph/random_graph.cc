#include "tests/compiler/graph/random_graph.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "proto/status.h"
#include "tests/seeds.h"

namespace whet {
namespace {

using Position = std::vector<Index>;

Expr Number(double value) { return Literal(Type::kF64, value); }

template <typename T>
std::vector<T> With(std::vector<T> items, size_t position, T item) {
  items[position] = std::move(item);
  return items;
}

class GraphMaker {
 public:
  explicit GraphMaker(uint64_t seed) : random_(VariedSeed(seed)) {}

  Program Make() {
    Shape shape(1 + Below(4));
    for (Extent& extent : shape) extent = std::vector{1, 2, 3, 4, 4, 6}[Below(6)];
    if (Below(3) == 0) shape[0] = Index::Symbol("N");
    if (Below(5) == 0 && shape.size() > 2) shape[1] = Index::Symbol("M");
    tensors_.push_back(AddOperand(shape, false));
    if (Below(3) == 0) tensors_.push_back(AddOperand(shape, Below(2) == 0 && IsStatic(shape)));
    for (int steps = 2 + Below(10); steps > 0; --steps) {
      const Tensor x = Below(4) == 0 ? tensors_[Below(tensors_.size())] : tensors_.back();
      const Tensor y = AddAnything(x, Below(x.shape.size()));
      const Sizes largest = {{"M", 3}, {"N", 3}};
      if (y.shape.size() <= 5 && ElementCount(y.shape).Evaluate(largest) <= 600) {
        tensors_.push_back(y);
      }
    }
    Add(tensors_.back().shape, [&](const Position& at) { return Read(tensors_.back(), at); });
    for (const Stage& stage : program_.stages) {
      if (&stage == &program_.stages.back() || Below(10) == 0) {
        program_.outputs.push_back(stage.tensor.name);
      }
    }
    return program_;
  }

 private:
  static bool IsStatic(const Shape& shape) { return ElementCount(shape).is_constant(); }
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  Tensor AddOperand(Shape shape, bool constant, Type type = Type::kF64,
                    std::optional<Operand::Values> values = std::nullopt) {
    const Tensor tensor{Cat("a", program_.operands.size()), type, std::move(shape)};
    program_.operands.push_back({tensor, constant && IsStatic(tensor.shape), values});
    return tensor;
  }

  Tensor Add(Shape shape, const std::function<Expr(const Position&)>& body) {
    program_.stages.push_back(MakeStage(Cat("b", program_.stages.size()), std::move(shape), body));
    return program_.stages.back().tensor;
  }

  Tensor AddAnything(const Tensor& x, int axis) {
    using Maker = Tensor (GraphMaker::*)(const Tensor&, int);
    static constexpr Maker kMakers[] = {
        &GraphMaker::Activation, &GraphMaker::Combination, &GraphMaker::Affine,
        &GraphMaker::Affine,     &GraphMaker::Transpose,   &GraphMaker::Reshape,
        &GraphMaker::Reshape,    &GraphMaker::Slice,       &GraphMaker::Pad,
        &GraphMaker::Concat,     &GraphMaker::Pool,        &GraphMaker::Softmax,
        &GraphMaker::Conv,       &GraphMaker::Conv,        &GraphMaker::Conv,
        &GraphMaker::Product,    &GraphMaker::Gather,      &GraphMaker::Quantized,
        &GraphMaker::GuardedSum, &GraphMaker::Mean,        &GraphMaker::Scale,
        &GraphMaker::Masked,     &GraphMaker::Floored};
    return (this->*kMakers[Below(std::size(kMakers))])(x, axis);
  }

  Tensor Activation(const Tensor& x, int /*axis*/) {
    return Add(x.shape, [&](const Position& at) {
      return Below(2) == 0 ? Binary(Op::kMax, Read(x, at), Number(0))
                           : Unary(Op::kTanh, Read(x, at) / Number(3));
    });
  }

  Tensor Scale(const Tensor& x, int /*axis*/) {
    return Add(x.shape, [&](const Position& at) { return Read(x, at) * Number(0.7); });
  }

  // In f64, 49 times the reciprocal of 49 is less than 1.
  Tensor Floored(const Tensor& x, int axis) {
    const Tensor y = Conv(x, axis);
    return Add(y.shape, [&](const Position& at) {
      return Unary(Op::kFloor, (Read(y, at) + Number(49)) / Number(49));
    });
  }

  // By positions that are computed as values and then broadcast.
  Tensor Masked(const Tensor& x, int axis) {
    const Tensor positions = Add(x.shape, [&](const Position& at) {
      return IndexValue(x.shape[axis] - 1) - IndexValue(at[axis]);
    });
    const Tensor mask = Add(x.shape, [&](const Position& at) {
      const Expr limit = Below(2) == 0 ? Literal(Type::kI64, Below(3)) : IndexValue(at[0]);
      const Expr kept = Binary(Below(2) == 0 ? Op::kLt : Op::kLe, limit, Read(positions, at));
      return Unary(Op::kExp, Select(kept, Number(0), Number(-1)));
    });
    const Var row("row", x.shape[axis]);
    return Add(x.shape, [&](const Position& at) {
      return Lookup(row, Read(positions, at), Read(x, With(at, axis, Index(row)))) * Read(mask, at);
    });
  }

  // With another tensor that broadcasts to the shape of x.
  Tensor Combination(const Tensor& x, int /*axis*/) {
    std::vector<Tensor> others = tensors_;
    std::erase_if(others, [&](const Tensor& other) {
      return !std::ranges::equal(other.shape, x.shape,
                                 [](const Extent& a, const Extent& b) { return a == b || a == 1; });
    });
    const Tensor other = others[Below(others.size())];
    return Add(x.shape, [&](const Position& at) {
      Position there = at;
      for (size_t d = 0; d < at.size(); ++d) there[d] = other.shape[d] == 1 ? 0 : at[d];
      return Binary(Below(2) == 0 ? Op::kAdd : Op::kMul, Read(other, there), Read(x, at));
    });
  }

  Tensor Affine(const Tensor& x, int axis) {
    const auto constant = [&] { return AddOperand({x.shape[axis]}, true, Type::kF64, {{0.5, 2}}); };
    const Tensor a = constant();
    const Tensor b = constant();
    const auto op = [&] { return std::vector{Op::kAdd, Op::kSub, Op::kMul, Op::kDiv}[Below(4)]; };
    return Add(x.shape, [&](const Position& at) {
      const Expr first = Binary(op(), Read(x, at), Unary(Op::kSqrt, Read(a, {at[axis]})));
      return Below(4) == 0 ? Read(b, {at[axis]}) - first : Binary(op(), first, Read(b, {at[axis]}));
    });
  }

  Tensor Transpose(const Tensor& x, int axis) {
    const int other = Below(x.shape.size());
    return Add(With(With(x.shape, axis, x.shape[other]), other, x.shape[axis]),
               [&](const Position& at) {
                 return Read(x, With(With(at, axis, at[other]), other, at[axis]));
               });
  }

  // Merges two dimensions, splits one, or both, which need not line up.
  Tensor Reshape(const Tensor& x, int axis) {
    Shape shape = x.shape;
    if (axis + 1 < shape.size() && Below(3) != 0) {
      shape[axis] = shape[axis] * shape[axis + 1];
      shape.erase(shape.begin() + axis + 1);
    }
    const Extent factor = Below(5) == 0 ? Index::Symbol("N") : Index(1 + Below(4));
    if (const Extent rest = FloorDiv(shape[axis], factor); rest * factor == shape[axis]) {
      shape[axis] = rest;
      shape.insert(shape.begin() + axis + Below(2), factor);
    }
    return Add(shape,
               [&](const Position& at) { return Read(x, Unflatten(Flatten(at, shape), x.shape)); });
  }

  Tensor Slice(const Tensor& x, int axis) {
    const bool backwards = Below(2) == 0;
    const int step = x.shape[axis].is_constant() ? 1 + Below(2) : 1;
    return Add(With(x.shape, axis, CeilDiv(x.shape[axis], step)), [&](const Position& at) {
      const Index forwards = at[axis] * step;
      return Read(x, With(at, axis, backwards ? x.shape[axis] - 1 - forwards : forwards));
    });
  }

  Tensor Pad(const Tensor& x, int axis) {
    const int before = Below(2);
    return Add(With(x.shape, axis, x.shape[axis] + 2), [&](const Position& at) {
      return PaddedRead(x, With(at, axis, at[axis] - before), Number(0.25));
    });
  }

  Tensor Concat(const Tensor& x, int axis) {
    std::vector<Tensor> others = tensors_;
    std::erase_if(others, [&](const Tensor& other) {
      return other.shape.size() != x.shape.size() ||
             With(other.shape, axis, x.shape[axis]) != x.shape;
    });
    const Tensor other = others[Below(others.size())];
    return Add(With(x.shape, axis, x.shape[axis] + other.shape[axis]), [&](const Position& at) {
      return When({x.shape[axis] - 1 - at[axis]}, Read(x, at),
                  Read(other, With(at, axis, at[axis] - x.shape[axis])));
    });
  }

  Tensor Pool(const Tensor& x, int axis) {
    const Var k("k", 2 + Below(2));
    const int stride = 1 + Below(2);
    return Add(With(x.shape, axis, CeilDiv(x.shape[axis], stride)), [&](const Position& at) {
      return Reduce(Below(2) == 0 ? Op::kMaxOf : Op::kMaximumOf, {k},
                    PaddedRead(x, With(at, axis, at[axis] * stride + k - 1), Number(-9)));
    });
  }

  Tensor Mean(const Tensor& x, int axis) {
    const Var k("k", x.shape[axis]);
    return Add(With(x.shape, axis, Extent(1)), [&](const Position& at) {
      return Reduce(Op::kSum, {k}, Read(x, With(at, axis, Index(k)))) / Number(4);
    });
  }

  // As one stage with nested reductions, or as four.
  Tensor Softmax(const Tensor& x, int axis) {
    const auto over = [&](Op op, const Position& at, const auto& term) {
      const Var k("k", x.shape[axis]);
      return Reduce(op, {k}, term(With(at, axis, Index(k))));
    };
    const auto input = [&](const Position& at) { return Read(x, at); };
    if (Below(2) == 0) {
      return Add(x.shape, [&](const Position& at) {
        const Expr largest = over(Op::kMaxOf, at, input);
        const auto power = [&](const Position& p) { return Unary(Op::kExp, input(p) - largest); };
        return power(at) / over(Op::kSum, at, power);
      });
    }
    const Shape rows = With(x.shape, axis, Extent(1));
    const auto row = [&](const Tensor& t, const Position& at) {
      return Read(t, With(at, axis, Index(0)));
    };
    // Simplify takes a maximum of one term to be that term, even if it is a NaN to pass over.
    const Op highest = x.shape[axis] == 1 ? Op::kMaximumOf : Op::kMaxOf;
    const Tensor m = Add(rows, [&](const Position& at) { return over(highest, at, input); });
    const Tensor e =
        Add(x.shape, [&](const Position& at) { return Unary(Op::kExp, input(at) - row(m, at)); });
    const Tensor z = Add(rows, [&](const Position& at) {
      return over(Op::kSum, at, [&](const Position& p) { return Read(e, p); });
    });
    return Add(x.shape, [&](const Position& at) { return Read(e, at) / row(z, at); });
  }

  // With channels along `axis`: dense, grouped or depthwise, and a window along another axis or
  // none.
  Tensor Conv(const Tensor& x, int axis) {
    const int64_t channels = x.shape[axis].AsConstant().value_or(0);
    if (channels == 0) return Activation(x, axis);
    const int64_t groups = std::vector<int64_t>{1, 1, channels, std::gcd(channels, 2)}[Below(4)];
    const int64_t per_group = 1 + Below(groups == 1 ? 6 : 2);
    const int along = Below(x.shape.size());
    const Var k("k", along == axis ? 1 : 1 + 2 * Below(2));
    const Var c("c", channels / groups);
    const Tensor w = AddOperand({groups * per_group, c.extent(), k.extent()}, Below(8) != 0);
    return Add(With(x.shape, axis, w.shape[0]), [&](const Position& at) {
      Position from = With(at, along, at[along] + k - FloorDiv(k.extent(), 2));
      from[axis] = FloorDiv(at[axis], per_group) * c.extent() + c;
      return Reduce(Op::kSum, {k, c}, PaddedRead(x, from, Number(0)) * Read(w, {at[axis], c, k}));
    });
  }

  // Contracts `axis` with a new input.
  Tensor Product(const Tensor& x, int axis) {
    const Var k("k", x.shape[axis]);
    const int batch = Below(x.shape.size());
    const Tensor v = AddOperand({x.shape[batch], k.extent(), 3}, false);
    return Add(With(x.shape, axis, Extent(3)), [&](const Position& at) {
      const Position from = With(at, axis, Index(k));
      return Reduce(Op::kSum, {k}, Read(x, from) * Read(v, {from[batch], k, at[axis]}));
    });
  }

  Tensor Gather(const Tensor& x, int axis) {
    const auto highest = static_cast<double>(x.shape[axis].AsConstant().value_or(1) - 1);
    const Tensor ids = AddOperand({3}, Below(2) == 0, Type::kI32, {{0, highest}});
    const Var row("row", x.shape[axis]);
    const Var k("k", x.shape[0]);
    return Add(With(x.shape, axis, Extent(3)), [&](const Position& at) {
      const Position from = With(at, axis, Index(row));
      const bool summed = axis != 0 && Below(2) == 0;
      return Lookup(
          row, Read(ids, {at[axis]}),
          summed ? Reduce(Op::kSum, {k}, Read(x, With(from, 0, Index(k)))) : Read(x, from));
    });
  }

  Tensor Quantized(const Tensor& x, int axis) {
    const Tensor q = Add(x.shape, [&](const Position& at) {
      return Cast(Type::kI8, Unary(Op::kRound, Read(x, at) * Number(17.3)));
    });
    const Var k("k", x.shape[axis]);
    const Tensor w = AddOperand({k.extent(), 4}, true, Type::kI8);
    const Tensor bias = AddOperand({4}, true, Type::kI32);
    const Tensor scale = AddOperand({}, true, Type::kF64, {{500, 900}});
    return Add(With(x.shape, axis, Extent(4)), [&](const Position& at) {
      const Expr weight = Cast(Type::kI32, Read(w, {k, at[axis]}));
      const Expr sum =
          Reduce(Op::kSum, {k}, Cast(Type::kI32, Read(q, With(at, axis, Index(k)))) * weight);
      const Expr correction = Substitute(Reduce(Op::kSum, {k}, weight), {});
      return Cast(Type::kF64, sum - correction + Read(bias, {at[axis]})) / Read(scale, {});
    });
  }

  // A reduction that is in range only under its guard.
  Tensor GuardedSum(const Tensor& x, int axis) {
    if (axis == 0) return Mean(x, axis);
    const Var k("k", x.shape[0]);
    return Add(x.shape, [&](const Position& at) {
      const Position from = With(With(at, axis, at[axis] - 1), 0, Index(k));
      return When({at[axis] - 1}, Reduce(Op::kSum, {k}, Read(x, from)), Read(x, at));
    });
  }

  std::mt19937_64 random_;
  Program program_;
  std::vector<Tensor> tensors_;
};

}  // namespace

Program RandomGraph(uint64_t seed) { return GraphMaker(seed).Make(); }

}  // namespace whet
