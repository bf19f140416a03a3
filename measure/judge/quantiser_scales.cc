#include "measure/judge/quantiser_scales.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace whet {
namespace {

// The root mean square distance from the middle of a byte's range at which few values leave it.
constexpr double kWidestSpread = 60;
// Below this, too few steps of the range are used.
constexpr double kNarrowestSpread = 15;
// Bounds the search, which is short for any real layer.
constexpr int kMostEstimates = 1000;

struct Moments {
  double MeanSquare() const { return mean * mean + variance; }

  double mean = 0;
  double variance = 0;
};

bool IsByte(Type type) { return IsInteger(type) && ByteSize(type) == 1; }

bool Quantises(const Expr& node) {
  return node->op == Op::kCast && IsByte(node->type) && IsFloat(node->operands[0]->type);
}

double MiddleOf(Type type) { return type == Type::kU8 ? 128 : 0; }

// Assumes that operands are independent, and that a select, min or max gives the wider one.
Moments MomentsOf(const Expr& node, const Moments& a, const Moments& b) {
  switch (node->op) {
    case Op::kLiteral:
      return {Cast(Type::kF64, node)->real};
    case Op::kAdd:
      return {a.mean + b.mean, a.variance + b.variance};
    case Op::kSub:
      return {a.mean - b.mean, a.variance + b.variance};
    case Op::kNeg:
      return {-a.mean, a.variance};
    case Op::kMul:
      return {a.mean * b.mean, a.variance * b.MeanSquare() + a.mean * a.mean * b.variance};
    case Op::kDiv:
      return {a.mean * b.mean / b.MeanSquare(), a.variance / b.MeanSquare()};
    case Op::kSum:
      return {a.mean * TermCount(node), a.variance * TermCount(node)};
    case Op::kCast:
      if (!Quantises(node)) return a;
      return {MiddleOf(node->type), std::min(a.variance, kWidestSpread * kWidestSpread)};
    case Op::kSqrt:
      return {std::sqrt(std::sqrt(a.MeanSquare()))};
    default:
      if (IsTranscendental(node->op)) return {0.5, 0.25};
      // An infinite fill is never the choice.
      return std::isfinite(b.mean) && b.MeanSquare() > a.MeanSquare() ? b : a;
  }
}

// For each cast to bytes, the root mean square distance of its operand from the middle.
std::vector<double> EstimateSpreads(const Program& program, const Demands& demands) {
  absl::flat_hash_map<std::string, Moments> tensors;
  for (const auto& [name, demand] : demands) {
    const auto [lowest, highest] = demand.values;
    tensors[name] = {(lowest + highest) / 2, (highest - lowest) * (highest - lowest) / 12};
  }
  std::vector<double> spreads;
  for (const Stage& stage : program.stages) {
    absl::flat_hash_map<const ExprNode*, Moments> nodes;
    Visit(stage.body, [&](const Expr& node) {
      // The last two are the values of a select, and the last is that of a lookup.
      const std::vector<Expr>& in = node->operands;
      const Moments b = in.empty() ? Moments() : nodes.at(in.back().get());
      const bool two = in.size() > 1 && node->op != Op::kLookup;
      const Moments a = two ? nodes.at(in[in.size() - 2].get()) : b;
      if (Quantises(node)) {
        spreads.push_back(std::sqrt(std::pow(a.mean - MiddleOf(node->type), 2) + a.variance));
      }
      nodes[node.get()] =
          node->op == Op::kRead ? tensors[node->tensor.name] : MomentsOf(node, a, b);
    });
    tensors[stage.tensor.name] = nodes.at(stage.body.get());
  }
  return spreads;
}

void Multiply(Demand& demand, double factor) {
  demand.values = {demand.values.lowest * factor, demand.values.highest * factor};
}

}  // namespace

void FitScalesToQuantisers(const Program& program, const std::set<std::string>& scales,
                           Demands& demands) {
  const size_t quantisers = EstimateSpreads(program, demands).size();
  if (quantisers == 0) return;
  for (const Operand& operand : program.operands) {
    const auto& [name, type, shape] = operand.tensor;
    if (!IsByte(type) || ElementCount(shape) != 1 || demands.at(name).binding) continue;
    demands.at(name).values = {MiddleOf(type) - 2, MiddleOf(type) + 2};
  }

  // Halves or doubles whichever scale helps most, for as long as one does.
  int estimates = 0;
  for (size_t q = 0; q < quantisers && estimates < kMostEstimates; ++q) {
    // Widening a later one could saturate those before it.
    const auto misfit = [&] {
      const double spread = EstimateSpreads(program, demands)[q];
      return std::max(spread / kWidestSpread, q == 0 ? kNarrowestSpread / spread : 0);
    };
    double least = misfit();
    while (least > 1 && estimates < kMostEstimates) {
      Demand* best = nullptr;
      double best_factor = 1;
      for (const std::string& name : scales) {
        for (const double factor : {0.5, 2.0}) {
          if (++estimates > kMostEstimates) return;
          Multiply(demands.at(name), factor);
          const double changed = misfit();
          Multiply(demands.at(name), 1 / factor);
          if (!(changed < 0.95 * least)) continue;
          least = changed;
          best = &demands.at(name);
          best_factor = factor;
        }
      }
      if (best == nullptr) break;
      Multiply(*best, best_factor);
    }
  }
}

}  // namespace whet
