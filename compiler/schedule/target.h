// The machine that code is tuned for and compiled for, as records name it. What follows from its
// features and its CPU model is in the tables of hardware.h.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace whet {

enum class Architecture : uint8_t { kX86, kArm };

inline constexpr size_t kLongestGpuName = 48;

struct Target {
  Architecture architecture = Architecture::kX86;
  // From a fixed list, under LLVM's names: "avx2", "fma", "avx512f", "avx512vnni", "dotprod", ...
  std::set<std::string> features;
  // Vendor, family and model, as in "amd-26-2"; empty for a generic target.
  std::string cpu;
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  int threads = 1;
  // The GPU beside the CPU, if there is one: a name as from GpuName in device.h, or kAnyGpu.
  std::string gpu;

  bool Has(const std::string& feature) const { return features.contains(feature); }
  std::string triple() const;
  int vector_bytes() const;
  int vector_registers() const;

  // One line that says all of the above, and that ParseTarget reads. Records are stored under it.
  std::string ToString() const;

  friend bool operator==(const Target&, const Target&) = default;
};

Target HostTarget(int threads = 1);

// Reads "host", a generic name such as "x86-64-v4+vnni", or what ToString wrote. The last has its
// own thread count, and `threads` is then ignored. Any of them may end in ",gpu=NAME".
absl::StatusOr<Target> ParseTarget(std::string_view text, int threads = 1);

// Whether the CPU of `machine` has every instruction that code for `target` may use.
bool CanRun(const Target& machine, const Target& target);

}  // namespace whet
