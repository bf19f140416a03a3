#include "compiler/schedule/hardware.h"

#include <algorithm>
#include <array>
#include <vector>

namespace whet {
namespace {

using enum Architecture;
using enum DotInstruction::Emitter;
using enum Type;

// The first whose prefix matches applies. The ports and latencies are those of a generic core of
// today. They rank register tiles well on every CPU tried, and measurement finds the rest.
constexpr auto kCores = std::to_array<Core>({
    // CPU, vector and load ports, issue width, latency, four bandwidths, streams, adders.
    {"intel", 2, 2, 5, 4, 32, 16, 6, 6, true, 0},
    {"amd-25-", 2, 2, 5, 4, 32, 16, 6, 6, false, 2},  // Zen 3 and Zen 4.
    {"amd-26-", 2, 2, 5, 4, 32, 16, 6, 6, false, 2},  // Zen 5.
    {"", 2, 2, 5, 4, 32, 16, 6, 6, false, 0},
});

// The best come first. At least three ports take pair products of up to 256 bits, where two take
// floats or 512 bits.
// clang-format off
constexpr auto kDotInstructions = std::to_array<DotInstruction>({
  // Architecture, feature, values, weights, lanes, terms, cost, emitter, intrinsic.
  {kX86, "avx512vnni", kU8,  kI8,  16, 4, {2, 1, 0, 0, 1, 0}, kAccumulate,       "llvm.x86.avx512.vpdpbusd.512"},
  {kX86, "avxvnni",    kU8,  kI8,  8,  4, {2, 1, 0, 0, 1, 0}, kAccumulate,       "llvm.x86.avx512.vpdpbusd.256"},
  {kX86, "avx512bw",   kU8,  kI8,  16, 4, {2, 4, 2, 3, 2, 2}, kWidenedPairs,     "llvm.x86.avx512.pmaddw.d.512"},
  {kX86, "avx2",       kU8,  kI8,  8,  4, {3, 4, 2, 3, 2, 2}, kWidenedPairs,     "llvm.x86.avx2.pmadd.wd"},
  {kX86, nullptr,      kU8,  kI8,  4,  4, {3, 4, 2, 3, 2, 2}, kWidenedPairs,     "llvm.x86.sse2.pmadd.wd"},
  {kX86, "avx512bw",   kI16, kI16, 16, 2, {2, 2, 0, 0, 1, 1}, kPairs,            "llvm.x86.avx512.pmaddw.d.512"},
  {kX86, "avx2",       kI16, kI16, 8,  2, {3, 2, 0, 0, 1, 1}, kPairs,            "llvm.x86.avx2.pmadd.wd"},
  {kX86, nullptr,      kI16, kI16, 4,  2, {3, 2, 0, 0, 1, 1}, kPairs,            "llvm.x86.sse2.pmadd.wd"},
  {kArm, "dotprod",    kU8,  kI8,  4,  4, {2, 2, 0, 0, 2, 2}, kAccumulateSigned, "llvm.aarch64.neon.sdot"},
});
// clang-format on

}  // namespace

std::span<const InstructionSet> InstructionSets() {
  // clang-format off
  static const auto& sets = *new std::vector<InstructionSet>{
    // Name, architecture, features, optional ones, vector bytes and registers, masks, L1, L2.
    {"x86-64",    kX86, {},                      {},          16, 16, false, 32, 256},
    {"x86-64-v3", kX86, {"avx2", "f16c", "fma"}, {"avxvnni"}, 32, 16, false, 32, 512},
    {"x86-64-v4", kX86, {"avx2", "f16c", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
                                   {"avxvnni", "avx512vnni"}, 64, 32, true,  32, 1024},
    {"aarch64",   kArm, {"neon"},                {"dotprod"}, 16, 32, false, 64, 1024},
  };
  // clang-format on
  return sets;
}

const InstructionSet& InstructionSetOf(const Target& target) {
  const InstructionSet* best = nullptr;
  for (const InstructionSet& set : InstructionSets()) {
    if (set.architecture != target.architecture) continue;
    if (best == nullptr || std::ranges::includes(target.features, set.features)) best = &set;
  }
  return *best;
}

const Core& CoreOf(const Target& target) {
  return *std::ranges::find_if(
      kCores, [&](const Core& core) { return target.cpu.starts_with(core.cpu_prefix); });
}

std::span<const DotInstruction> DotInstructions() { return kDotInstructions; }

const DotInstruction* FindDot(const Target& target, Type values, Type weights) {
  const int lanes = target.vector_bytes() / ByteSize(kI32);
  const auto* found = std::ranges::find_if(kDotInstructions, [&](const DotInstruction& dot) {
    return dot.architecture == target.architecture && dot.values == values &&
           dot.weights == weights && dot.lanes == lanes &&
           (dot.feature == nullptr || target.Has(dot.feature));
  });
  return found == kDotInstructions.end() ? nullptr : found;
}

}  // namespace whet
