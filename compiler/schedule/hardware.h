// What Whet knows about CPUs, as three tables in hardware.cc: instruction sets, cores and
// dot-product instructions. A Target selects rows from them.
#pragma once

#include <span>

#include "compiler/ir/type.h"
#include "compiler/schedule/target.h"

namespace whet {

inline constexpr int64_t kCacheLineBytes = 64;

// Code is generated only for one of these, with any of its optional features.
struct InstructionSet {
  std::string name;  // Of the generic target.
  Architecture architecture;
  std::set<std::string> features;
  std::set<std::string> optional_features;
  int vector_bytes;
  int vector_registers;
  bool has_mask_registers;  // Masked loads, stores and selects then cost as little as plain ones.
  // The generic target's caches, which are those of the smaller common CPUs with this set.
  int64_t l1_kib;
  int64_t l2_kib;
};

// Within an architecture, each has all the features of those before it.
std::span<const InstructionSet> InstructionSets();
// The last whose features the target has, or else the first of its architecture.
const InstructionSet& InstructionSetOf(const Target& target);

struct Core {
  const char* cpu_prefix;  // Of Target::cpu.
  // Started in each cycle: vector operations, loads, and instructions of any kind.
  double vector_ports;
  double load_ports;
  double issue_width;
  double addition_cycles;
  // Bytes a cycle from L2, the shared cache, main memory in one stream, and another core's cache.
  double l2_bandwidth;
  double shared_bandwidth;
  double memory_bandwidth;
  double between_cores_bandwidth;
  // Whether it gets more from memory in several streams than in one: up to a third more on Ice
  // Lake, and nothing on Zen 5, where prefetching what is read only once costs a third.
  bool gains_from_streams;
  // Ports that add vectors of floats while all of `vector_ports` multiply and add.
  double adder_ports;

  // With fewer independent accumulators than this, each waits for its own last addition.
  double chains_to_hide_latency() const { return vector_ports * addition_cycles; }
};

const Core& CoreOf(const Target& target);

// Adds to each i32 lane of a vector the products of a few narrow values and weights, exactly.
struct DotInstruction {
  // How codegen/tile/dot_product.cc uses the intrinsic.
  enum class Emitter : uint8_t {
    kAccumulate,        // It takes the sums, the values and the weights.
    kAccumulateSigned,  // The same, but its values are signed, so ours are shifted.
    kPairs,             // It multiplies pairs of i16, and an addition follows.
    kWidenedPairs,      // The same twice, after even and odd bytes are widened to i16.
  };
  struct Cost {
    double ports;  // That can take its operations.
    // Vector operations for each vector of sums, of values and of weights.
    double per_sum;
    double per_value;
    double per_weight;
    double registers_per_operand;
    double temporaries;  // Registers besides.
  };

  Architecture architecture;
  const char* feature;  // Null if every CPU of the architecture has it.
  Type values;
  Type weights;
  int lanes;
  int terms;  // For each lane. So many weights along the sum are packed side by side.
  Cost cost;
  Emitter emitter;
  const char* intrinsic;  // LLVM's name.
};

std::span<const DotInstruction> DotInstructions();
// The first that the target has for these types and for its widest vectors, or null.
const DotInstruction* FindDot(const Target& target, Type values, Type weights);

}  // namespace whet
