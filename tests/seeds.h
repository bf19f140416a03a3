#pragma once

#include <gtest/gtest.h>

#include <cstdint>

namespace whet {

// `seed` itself in a plain run. --gtest_random_seed=N makes it another, and so does each round of
// --gtest_shuffle --gtest_repeat=COUNT, which prints its N.
inline uint64_t VariedSeed(uint64_t seed) {
  const uint64_t run = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed()
                                               : GTEST_FLAG_GET(random_seed);
  return seed + (run << 32) + run * 1000003;
}

}  // namespace whet
