// Operands that show what evenly scaled ones hide: a value that leaks into results that do not read
// it, a NaN that is swallowed, a sum that drifts, a function that is only absolutely accurate.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "measure/judge/reference.h"

namespace whet {

// Layouts are not known here, so a region is a band across each axis in turn. Whichever axes are an
// image's, some band covers whole windows in all channels.
enum class Hazard : uint8_t {
  kWholeNumbers,  // Every float is a small whole number.
  kFlat,          // Half of the elements are equal. Bytes are at an end of their range.
  kFaint,         // Regions are a billion times smaller than the rest.
  kZeros,         // Regions are zero.
  kOutliers,      // A few elements are up to a billion times larger than the rest.
  kNonFinite,     // A few elements are NaN or infinite.
};
inline constexpr std::array kHazards = {Hazard::kWholeNumbers, Hazard::kFlat,
                                        Hazard::kFaint,        Hazard::kZeros,
                                        Hazard::kOutliers,     Hazard::kNonFinite};

enum class Reach : uint8_t {
  kInputs,  // Values stay in their declared ranges, and constants stay as they are.
  // Floats leave their declared ranges, and constants are changed too, but stay finite.
  kAllOperands,
};

// The operands of `ordinary`, with `hazards` applied in turn. Arrays that are changed are copies.
Arrays WithHazards(const Reference& ordinary, std::span<const Hazard> hazards, Reach reach,
                   uint64_t seed);

// As in "zero regions, outliers".
std::string DescribeHazards(std::span<const Hazard> hazards);

struct HardCase {
  std::string description;
  Reference reference;
};

// What a worker checks before a record is made. The cases have the constants of `ordinary`.
//
// Each costs an evaluation. A large workload has room for all hazards in one case, and gets a
// second only if the NaNs reach most of its outputs. A small one gets a case for each. One whose
// inputs are all integers gets none, since its sums are exact.
std::vector<HardCase> MakeHardCases(const Reference& ordinary);

}  // namespace whet
