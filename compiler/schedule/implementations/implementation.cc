#include "compiler/schedule/implementations/implementation.h"

#include <algorithm>
#include <array>

#include "compiler/schedule/implementations/paired.h"
#include "compiler/schedule/implementations/paired_guard.h"

namespace whet {

// Each is defined, and explained, in a file of its own.
Rewriter SeparateSteps, Winograd2, Winograd4, Winograd6, Winograd8, WidenedWinograd,
    WidenedWinograd4, AsMatmul, WidenedMatmul, BlockCopies, FusedAttention, StreamedAttention,
    HalvedWeights, SharedExtremes;

namespace {

constexpr auto kImplementations = std::to_array<Implementation>({
    {"direct", 1, SeparateSteps},
    {"winograd2", 4, Winograd2},
    {"winograd4", 64, Winograd4},
    {"winograd6", 128, Winograd6},
    {"winograd8", 128, Winograd8},
    {"matmul", 1, AsMatmul},
    {"copy", 1, BlockCopies},
    {"fused", 1, FusedAttention},
    {"streamed", 1, StreamedAttention},
    {"widened", 1, WidenedMatmul, true},
    {"widened_winograd", 1, WidenedWinograd, true},
    {"widened_winograd4", 1, WidenedWinograd4, true},
    {"halved", 1, HalvedWeights},
    {"extremes", 1, SharedExtremes},
    {"paired", kPairedErrorGrowth, Paired<SeparateSteps>, false, "direct"},
    {"paired_winograd4", 2 * kPairedErrorGrowth, Paired<Winograd4>, false, "winograd4"},
    {"paired_winograd6", 4 * kPairedErrorGrowth, Paired<Winograd6>, false, "winograd6"},
    {"paired_winograd8", 4 * kPairedErrorGrowth, Paired<Winograd8>, false, "winograd8"},
    {"paired_matmul", kPairedErrorGrowth, Paired<AsMatmul>, false, "matmul"},
});

}  // namespace

StageRules Rewritten::RulesOf(const Stage& stage) const {
  const auto found = rules.find(stage.tensor.name);
  return found == rules.end() ? StageRules() : found->second;
}

Tensor Rewritten::AddConstant(const Tensor& source, std::vector<Stage> stages) {
  Tensor tensor = stages.back().tensor;
  derived[tensor.name] = {{*program.FindOperand(source.name)}, std::move(stages), {tensor.name}};
  program.operands.push_back({tensor, true});
  return tensor;
}

std::span<const Implementation> Implementations() { return kImplementations; }

const Implementation* FindImplementation(std::string_view name) {
  const auto* found = std::ranges::find(kImplementations, name, &Implementation::name);
  return found == kImplementations.end() ? nullptr : found;
}

std::string UnusedName(const Program& program, std::string hint) {
  while (program.FindOperand(hint) != nullptr || program.FindStage(hint) != nullptr) hint += '_';
  return hint;
}

}  // namespace whet
