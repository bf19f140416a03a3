#include "measure/judge/test_data.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "measure/judge/impose_facts.h"
#include "measure/judge/quantiser_scales.h"
#include "measure/judge/repeating_data.h"
#include "proto/status.h"

namespace whet {
namespace {

using Values = Operand::Values;

// Adds the operands that `expr` reads, directly or through stages.
void CollectSources(const Program& program, const Expr& expr, std::set<std::string>& names) {
  for (const Expr& read : Reads(expr)) {
    if (!names.insert(read->tensor.name).second) continue;
    if (const Stage* stage = program.FindStage(read->tensor.name)) {
      CollectSources(program, stage->body, names);
    }
  }
}

// What the program does with its operands, as far as that bears on their values.
class Uses {
 public:
  explicit Uses(const Program& program) : program_(program) {
    for (const Stage& stage : program.stages) {
      Visit(stage.body, [&](const Expr& expr) {
        if (expr->op == Op::kLookup) NoteLookup(expr);
        if (expr->op == Op::kSum && IsFloat(expr->type)) NoteSum(expr);
      });
    }
  }

  Values ValuesOf(const Operand& operand, Flavour flavour) const {
    const std::string& name = operand.tensor.name;
    const Type type = operand.tensor.type;
    if (IsFloat(type)) {
      if (operand.values) return *operand.values;
      const double size = terms_.contains(name) ? 3 / std::sqrt(terms_.at(name)) : 1;
      return {flavour == Flavour::kMixedSigns ? -size : size / 4, size};
    }
    const Values whole = {static_cast<double>(LowestInteger(type)),
                          static_cast<double>(HighestInteger(type))};
    Values allowed = Within(operand.values.value_or(whole), whole);
    if (positions_.contains(name)) allowed = Within({0, positions_.at(name) - 1}, allowed);
    if (flavour == Flavour::kZeroIntegers) return Within({0, 0}, allowed);
    if (ByteSize(type) == 1 || operand.values) return allowed;
    if (flavour == Flavour::kPositive) return Within({0, 1}, allowed);
    return positions_.contains(name) ? allowed : Within({-100, 100}, allowed);
  }

  Demand DemandOn(const Operand& operand, Flavour flavour) const {
    const std::string& name = operand.tensor.name;
    const bool steers = !IsFloat(operand.tensor.type) && positions_.contains(name);
    return {ValuesOf(operand, flavour), operand.values || steers,
            terms_.contains(name) ? terms_.at(name) : 0};
  }

  // Whether its values may be multiplied by any positive number.
  bool MayBeScaled(const Operand& operand) const {
    return IsFloat(operand.tensor.type) && (operand.constant || !operand.values) &&
           !positions_.contains(operand.tensor.name);
  }

 private:
  static Values Within(Values values, Values limits) {
    const auto clamp = [&](double x) {
      return std::min(std::max(x, limits.lowest), limits.highest);
    };
    return {clamp(values.lowest), clamp(values.highest)};
  }

  void NoteLookup(const Expr& lookup) {
    const auto extent = static_cast<double>(lookup->vars[0].extent().Evaluate({}));
    std::set<std::string> names;
    CollectSources(program_, lookup->operands[0], names);
    for (const std::string& name : names) {
      double& positions = positions_.try_emplace(name, extent).first->second;
      positions = std::min(positions, extent);
    }
  }

  // In a sum of products, one factor is scaled down: the largest constant, if there is one.
  void NoteSum(const Expr& sum) {
    std::set<std::string> names;
    for (const Expr& read : Reads(sum)) names.insert(read->tensor.name);
    if (names.size() < 2) return;
    const Operand* chosen = nullptr;
    const auto rank = [](const Operand* operand) {
      return std::pair(operand->constant, ElementCount(operand->tensor.shape).Evaluate({}));
    };
    for (const std::string& name : names) {
      const Operand* operand = program_.FindOperand(name);
      if (operand == nullptr || operand->values || !IsFloat(operand->tensor.type)) continue;
      if (chosen == nullptr || rank(operand) > rank(chosen)) chosen = operand;
    }
    if (chosen == nullptr) return;
    double& terms = terms_[chosen->tensor.name];
    terms = std::max(terms, TermCount(sum));
  }

  const Program& program_;
  std::map<std::string, double> positions_;  // Of the shortest lookup that the operand steers.
  std::map<std::string, double> terms_;      // Of the longest sum that the operand scales.
};

// In [0, 1). SplitMix64, since a model has tens of millions of weights and mt19937 takes several
// times as long.
double NextFraction(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
}

bool HasOnlyNans(const Arrays& arrays) {
  for (const auto& [name, array] : arrays) {
    for (int64_t i = 0; i < array.size(); ++i) {
      if (!std::isnan(array.GetReal(i))) return false;
    }
  }
  return true;
}

absl::StatusOr<Reference> BestTestData(const Program& program, uint64_t seed, bool repeating) {
  absl::StatusOr<Reference> best;
  double best_share = -1;
  for (const Flavour flavour : kFlavours) {
    const Demands demands = DemandsOf(program, flavour);
    Arrays operands;
    for (const Operand& operand : program.operands) {
      Array array(operand.tensor.type, Evaluate(operand.tensor.shape, {}));
      FillRandomly(array, demands.at(operand.tensor.name).values,
                   seed * program.operands.size() + operands.size());
      ImposeFacts(operand, array);
      operands.emplace(operand.tensor.name, array);
    }
    if (repeating) RepeatPositions(program, operands);
    absl::StatusOr<Reference> reference = Reference::Make(program, std::move(operands));
    if (!reference.ok()) {
      if (!best.ok()) best = Annotate(reference.status(), "cannot make valid operands");
      continue;
    }
    if (const double share = reference->FiniteShare(); share > best_share) {
      best_share = share;
      best = std::move(reference);
    }
    if (best_share > 0.9) break;
  }
  if (best.ok() && best_share == 0 && HasOnlyNans(best->outputs())) {
    return BadInput(
        "every output is NaN on test data, so no kernel can be checked; say where the inputs lie, "
        "as in `input X: f32[8] in 6..9`");
  }
  return best;
}

}  // namespace

Demands DemandsOf(const Program& program, Flavour flavour) {
  const Uses uses(program);
  Demands demands;
  std::set<std::string> scales;
  for (const Operand& operand : program.operands) {
    demands.emplace(operand.tensor.name, uses.DemandOn(operand, flavour));
    if (uses.MayBeScaled(operand)) scales.insert(operand.tensor.name);
  }
  if (flavour == Flavour::kMixedSigns) FitScalesToQuantisers(program, scales, demands);
  return demands;
}

void FillRandomly(Array& array, Values values, uint64_t seed) {
  const Type type = array.type();
  if (!IsFloat(type)) values = {std::ceil(values.lowest), std::floor(values.highest) + 1};
  const auto draw = [&] {
    const double fraction = NextFraction(seed);
    return values.lowest * (1 - fraction) + values.highest * fraction;
  };
  if (type == Type::kF32) {
    for (float& x : array.elements<float>()) x = static_cast<float>(draw());
    return;
  }
  for (int64_t i = 0; i < array.size(); ++i) {
    array.SetReal(i, IsFloat(type) ? draw() : std::floor(draw()));
  }
}

double TermCount(const Expr& reduction) {
  double terms = 1;
  for (const Var& var : reduction->vars) terms *= static_cast<double>(var.extent().Evaluate({}));
  return std::max(terms, 1.0);
}

double TypicalSize(const Array& array) {
  std::vector<double> sizes;
  for (int64_t i = 0; i < array.size(); i += (array.size() / 4096) | 1) {
    const double size = std::abs(array.GetReal(i));
    if (size > 0 && size < 1e30) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  const auto percentile = sizes.begin() + (std::ssize(sizes) - 1) * 9 / 10;
  std::ranges::nth_element(sizes, percentile);
  return *percentile;
}

absl::StatusOr<Reference> MakeTestData(const Program& program, uint64_t seed) {
  return BestTestData(program, seed, /*repeating=*/false);
}

absl::StatusOr<Reference> MakeRepeatingTestData(const Program& program) {
  return BestTestData(program, /*seed=*/0, /*repeating=*/true);
}

}  // namespace whet
