// Operands on which a wrong kernel gives a wrong output.
//
// That takes some care. An output that is all NaN, or that an activation or a quantiser has pinned
// to its limits, would be equal for right and wrong kernels alike.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "measure/judge/reference.h"

namespace whet {

// Evenly scaled operands, which also serve for timing, and their results. Requires a verified
// program without symbols. The same program and seed give the same data.
//
// Values lie within Operand::values and keep lookups in range. Where the choice is free, signs are
// mixed, 8-bit integers use their whole range, and sums come out near 1 in size. A constant scale
// leaves its range if that does not suit a quantiser. If that gives outputs that are not finite,
// safer operands are tried.
absl::StatusOr<Reference> MakeTestData(const Program& program, uint64_t seed = 0);
// The same, but large inputs repeat as in repeating_data.h.
absl::StatusOr<Reference> MakeRepeatingTestData(const Program& program);

// Kinds of values, from the most varied to the safest, which is the order in which they are tried.
enum class Flavour : uint8_t { kMixedSigns, kPositive, kZeroIntegers };
inline constexpr std::array kFlavours = {Flavour::kMixedSigns, Flavour::kPositive,
                                         Flavour::kZeroIntegers};

// Where an operand's values should lie.
struct Demand {
  Operand::Values values;
  bool binding = false;  // They were declared, or keep a lookup in range.
  double terms = 0;      // The length of the longest sum that they are scaled down for, if any.
};
using Demands = std::map<std::string, Demand>;  // By operand.
Demands DemandsOf(const Program& program, Flavour flavour);

// Spreads the elements evenly over `values`.
void FillRandomly(Array& array, Operand::Values values, uint64_t seed);

// The 90th percentile of the non-zero sizes in a sample, which neither a ReLU's zeros nor a mask's
// few huge values can sway. 0 if there are none.
double TypicalSize(const Array& array);

// The length of a reduction without symbols, or 1 if it is empty.
double TermCount(const Expr& reduction);

}  // namespace whet
