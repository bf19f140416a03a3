#pragma once

#include <random>
#include <vector>

#include "measure/judge/hard_data.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {

// The cases for one round of a property test: `ordinary`, and the same with one to three hazards.
inline std::vector<HardCase> OrdinaryAndHard(const Reference& ordinary, uint64_t seed,
                                             Reach reach = Reach::kAllOperands) {
  std::mt19937_64 random(VariedSeed(seed));
  std::vector<Hazard> hazards;
  std::ranges::sample(kHazards, std::back_inserter(hazards), 1 + random() % 3, random);
  const Arrays operands = WithHazards(ordinary, hazards, reach, random());
  return {{"ordinary values", ordinary},
          {DescribeHazards(hazards), ValueOf(Reference::Make(ordinary.program(), operands))}};
}

}  // namespace whet
