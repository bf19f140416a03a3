#include "compiler/schedule/implementations/minimal_filter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "compiler/schedule/implementations/integer_filter.h"

namespace whet {
namespace {

using Line = MinimalFilter::Line;
using Polynomial = std::vector<double>;  // The constant first.

// A piece of n points interpolates at the first n - 1 of these and at infinity. They are exact in
// binary, and each negative one shares most of its arithmetic with the one before it.
constexpr auto kNodes = std::to_array<double>({0, 1, -1, 2, -2, 0.5, -0.5});
// For longer pieces: short numbers, chosen by search to magnify rounding errors little. That is 42
// times at the worst output of F(8, 5), where the nodes above give 31 for F(4x4, 3x3).
constexpr auto kMoreNodes =
    std::to_array<double>({0, 0.75, -0.75, 1.25, -1.25, 0.375, -0.375, 3, -3, 1, -1});
static_assert(kMoreNodes.size() + 1 == MinimalFilter::kMostPointsInPiece);

std::span<const double> NodesFor(size_t points) {
  const size_t count = points - 1;
  return count <= kNodes.size() ? std::span(kNodes).first(count)
                                : std::span(kMoreNodes).first(count);
}

bool StartsPair(std::span<const double> nodes, size_t i) {
  return nodes[i] > 0 && i + 1 < nodes.size();
}

// The product of (x - node) over all nodes but `count` of them from `skipped` on.
Polynomial WithRoots(std::span<const double> nodes, size_t skipped, size_t count) {
  Polynomial product = {1};
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (i >= skipped && i < skipped + count) continue;
    product.insert(product.begin(), 0);
    for (size_t power = 0; power + 1 < product.size(); ++power) {
      product[power] -= nodes[i] * product[power + 1];
    }
  }
  return product;
}

// Terms with a factor of 1 go first, so that each of the others takes one fused multiply-add.
Expr WeightedSum(const std::vector<double>& factors, std::span<const Expr> values) {
  std::optional<Expr> sum;
  for (const bool units : {true, false}) {
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i] == 0 || (factors[i] == 1) != units) continue;
      if (sum && factors[i] == -1) {
        sum = *sum - values[i];
        continue;
      }
      const Expr term = units ? values[i] : values[i] * Literal(values[i]->type, factors[i]);
      sum = sum ? term + *sum : term;
    }
  }
  return sum.value_or(Literal(values[0]->type, 0));
}

void AppendInput(const Line& inputs, Line& points) {
  const std::span<const double> nodes = NodesFor(inputs.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!StartsPair(nodes, i)) {
      points.push_back(WeightedSum(WithRoots(nodes, i, 1), inputs));
      continue;
    }
    const Polynomial shared = WithRoots(nodes, i, 2);
    const Line halves = {WeightedSum(shared, std::span(inputs).subspan(1)),
                         WeightedSum(shared, inputs)};
    for (const double node : {nodes[i], -nodes[i]})
      points.push_back(WeightedSum({1, node}, halves));
    ++i;
  }
  points.push_back(WeightedSum(WithRoots(nodes, 0, 0), inputs));
}

void AppendWeights(const Line& taps, int count, Line& points) {
  const std::span<const double> nodes = NodesFor(count);
  for (const double node : nodes) {
    double scale = 1;
    for (const double other : nodes) scale /= other == node ? 1 : node - other;
    Polynomial powers;
    for (size_t i = 0; i < taps.size(); ++i) powers.push_back(std::pow(node, i));
    points.push_back(WeightedSum({scale}, Line{WeightedSum(powers, taps)}));
  }
  points.push_back(taps.back());
}

// The terms of one output.
struct Terms {
  void Add(double factor, const Expr& value) {
    factors.push_back(factor);
    values.push_back(value);
  }

  std::vector<double> factors;
  Line values;
};

void AddOutput(std::span<const Expr> products, std::vector<Terms>& outputs) {
  const std::span<const double> nodes = NodesFor(products.size());
  for (size_t i = 0; i < nodes.size(); i += StartsPair(nodes, i) ? 2 : 1) {
    const Line by_parity = StartsPair(nodes, i)
                               ? Line{products[i] + products[i + 1], products[i] - products[i + 1]}
                               : Line{products[i], products[i]};
    for (size_t power = 0; power < outputs.size(); ++power) {
      outputs[power].Add(std::pow(nodes[i], power), by_parity[power % 2]);
    }
  }
  outputs.back().Add(1, products.back());
}

}  // namespace

MinimalFilter::MinimalFilter(int outputs, int taps, int stride, int points_in_piece)
    : outputs_(outputs), taps_(taps), stride_(stride) {
  const int longest = points_in_piece - outputs + 1;
  for (int phase = 0; phase < std::min(stride, taps); ++phase) {
    int left = (taps - phase + stride - 1) / stride;
    int first = phase;
    for (int pieces = (left + longest - 1) / longest; pieces > 0; --pieces) {
      const int length = (left + pieces - 1) / pieces;
      pieces_.push_back({first, length});
      first += length * stride;
      left -= length;
    }
  }
}

MinimalFilter MinimalFilter::OnIntegers() {
  MinimalFilter filter(4, 3, 1, 6);
  filter.scale_ = integer_filter::kScale;
  return filter;
}

int MinimalFilter::points() const {
  int points = 0;
  for (const Piece& piece : pieces_) points += PointsOf(piece);
  return points;
}

Line MinimalFilter::Strided(const Line& line, int first, int count) const {
  Line values;
  for (int i = 0; i < count; ++i) values.push_back(line[first + i * stride_]);
  return values;
}

// In all three transforms, a piece of one tap is computed directly.
Line MinimalFilter::Input(const Line& window) const {
  if (scale_ > 1) return integer_filter::Input(window);
  Line points;
  for (const Piece& piece : pieces_) {
    const Line inputs = Strided(window, piece.first, PointsOf(piece));
    if (piece.taps == 1) {
      points.insert(points.end(), inputs.begin(), inputs.end());
    } else {
      AppendInput(inputs, points);
    }
  }
  return points;
}

Line MinimalFilter::Weights(const Line& taps) const {
  if (scale_ > 1) return integer_filter::Weights(taps);
  Line points;
  for (const Piece& piece : pieces_) {
    if (piece.taps == 1) {
      points.insert(points.end(), outputs_, taps[piece.first]);
    } else {
      AppendWeights(Strided(taps, piece.first, piece.taps), PointsOf(piece), points);
    }
  }
  return points;
}

Line MinimalFilter::Output(const Line& products) const {
  if (scale_ > 1) return integer_filter::Output(products);
  std::vector<Terms> terms(outputs_);
  std::span<const Expr> rest = products;
  for (const Piece& piece : pieces_) {
    if (piece.taps == 1) {
      for (int i = 0; i < outputs_; ++i) terms[i].Add(1, rest[i]);
    } else {
      AddOutput(rest.first(PointsOf(piece)), terms);
    }
    rest = rest.subspan(PointsOf(piece));
  }
  Line outputs;
  for (const auto& [factors, values] : terms) outputs.push_back(WeightedSum(factors, values));
  return outputs;
}

}  // namespace whet
