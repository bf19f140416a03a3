#include "compiler/graph/keys/weight_facts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "compiler/schedule/ir_queries.h"
#include "compiler/schedule/sorted_steps.h"

namespace whet {
namespace {

// Smaller weights stay in the caches, and their keys are better shared.
constexpr int64_t kFewestFloatsToNarrow = 1 << 14;
constexpr int64_t kFewestBytesToSort = 1 << 10;

bool IsExactInBfloat(float value) { return (std::bit_cast<uint32_t>(value) & 0xffff) == 0; }

bool IsExactInHalf(float value) {
  const float units = std::abs(value) * 0x1p24F;  // Of the least subnormal f16.
  return (std::bit_cast<uint32_t>(value) & 0x1fff) == 0 && std::abs(value) <= 65504 &&
         (units >= 1024 || units == static_cast<float>(static_cast<int>(units)));
}

std::optional<Type> ExactHalfType(const Array& array, const Target& target) {
  if (array.type() != Type::kF32 || array.size() < kFewestFloatsToNarrow) return std::nullopt;
  const bool converts = target.architecture != Architecture::kX86 || target.Has("f16c");
  if (converts && std::ranges::all_of(array.elements<float>(), IsExactInHalf)) return Type::kF16;
  if (std::ranges::all_of(array.elements<float>(), IsExactInBfloat)) return Type::kBF16;
  return std::nullopt;
}

// Judged by how often two weights add up to more than 128 in magnitude. At the limit, a third of
// the vectors have such a pair. Products take u8 weights as i8, less 128.
bool AreMostlySmall(const Array& array) {
  constexpr double kMostLargePairs = 0.0225;
  constexpr int64_t kSamples = 1 << 16;
  const bool is_signed = array.type() == Type::kI8;
  if ((!is_signed && array.type() != Type::kU8) || array.size() < kFewestBytesToSort) return false;
  std::array<double, 256> counts{};  // From -128 up.
  double total = 0;
  for (int64_t i = 0; i < array.size(); i += (array.size() / kSamples) | 1) {
    ++counts[array.GetInteger(i) + (is_signed ? 128 : 0)];
    ++total;
  }
  double large = 0;
  for (int first = 0; first < 256; ++first) {
    for (int second = 0; second < 256; ++second) {
      if (std::abs(first + second - 256) > 128) large += counts[first] * counts[second];
    }
  }
  return large <= kMostLargePairs * total * total;
}

bool OnlyRearranges(const Expr& body) {
  return !AnyNode(body, [](const Expr& node) {
    return node->op != Op::kRead && node->op != Op::kWhen && !IsLiteral(node, 0);
  });
}

}  // namespace

void NoteWeightFacts(const Target& target, Model& model) {
  const DotInstruction* dot = FindDot(target, Type::kU8, Type::kI8);
  for (Operand& operand : model.program.operands) {
    const auto found = model.weights.find(operand.tensor.name);
    if (found == model.weights.end()) continue;
    operand.exact_in = ExactHalfType(found->second, target);
    operand.mostly_small = dot != nullptr && SaturatesPairs(*dot) && AreMostlySmall(found->second);
  }
}

WeightFacts::WeightFacts(const Program& graph) {
  for (const Operand& operand : graph.operands) {
    if (!operand.exact_in && !operand.mostly_small) continue;
    facts_[operand.tensor.name] = {operand.exact_in, operand.mostly_small};
  }
  if (facts_.empty()) return;
  for (const Stage& stage : graph.stages) {
    const Facts facts = Of(stage);
    facts_[stage.tensor.name] = facts;
  }
}

void WeightFacts::ApplyTo(Operand& operand) const {
  if (!operand.constant) return;
  const Facts facts = Of(operand.tensor);
  operand.exact_in = facts.exact_in;
  operand.mostly_small = facts.mostly_small && operand.tensor.type == Type::kI8;
}

WeightFacts::Facts WeightFacts::Of(const Tensor& tensor) const {
  const auto found = facts_.find(tensor.name);
  return found == facts_.end() ? Facts() : found->second;
}

// Bytes that are made from small ones are taken to be small, since only speed depends on it.
WeightFacts::Facts WeightFacts::Of(const Stage& stage) const {
  const std::vector<Expr> reads = Reads(stage.body);
  if (reads.empty()) return {};
  Facts facts{OnlyRearranges(stage.body) ? Of(reads[0]->tensor).exact_in : std::nullopt};
  for (const Expr& read : reads) {
    const Facts own = Of(read->tensor);
    if (own.exact_in != facts.exact_in) facts.exact_in.reset();
    facts.mostly_small |= own.mostly_small && ByteSize(stage.tensor.type) == 1;
  }
  return facts;
}

}  // namespace whet
