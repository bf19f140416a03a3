// Finds the stages whose last bit matters.
//
// A rewrite may change rounding. That is harmless unless the result is floored, cast or compared:
// 41 * (1 / 41) is just under 1, and its floor is 0. Sums of whole numbers and quotients that come
// out whole are exact as a model defines them, and models rely on that.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/program.h"

namespace whet {

enum class Exactness : uint8_t {
  kFree,  // Any rounding will do.
  // It becomes an output by being copied, chosen, scaled or quantised, so the caller sees its last
  // bit. A quotient must be a true one; a sum may still be computed in any way.
  kReturned,
  // It contains or feeds a discontinuity: a floor, ceil, round, remainder, comparison, or cast from
  // a float to an integer or bool. Its arithmetic must be done as written, except that a sum may be
  // reordered and a multiply fused with an add.
  kDecisive,
};

// The exactness of each stage, by name. Takes linear time, and works before fusion or after. What
// an operand's readers need, its sources need too, so it crosses loops and branches.
//
// A discontinuity makes every stage that it depends on decisive, back to any sum of integer
// products, which is exact anyway. So that ordinary networks stay free, the following propagate
// only as far as the nearest sum of products, which is included:
//   - a discontinuity after a transcendental function, which is inexact: sigmoid(x) > 0.5;
//   - a comparison of values with their own maximum or minimum, as in ArgMax;
//   - a difference that is a divisor, or whose root or logarithm is taken, as in sqrt(1 - mean);
//   - the quantisation of floats to 8 bits.
// These do not count as discontinuities:
//   - a choice at 0 between values that are 0 there, as in a leaky ReLU;
//   - a test for NaN or infinity, or of a maximum against a minimum;
//   - the quantisation of what came from a sum of integer products, and so has lost far more than
//     its last bit already. It is as exact as its result has to be.
absl::flat_hash_map<std::string, Exactness> FindExactness(const Program& program);

// The stages that are decisive if every discontinuity propagates only to the nearest sum of
// products. It is for a rewrite that can tell from the weights whether an earlier sum may be exact.
absl::flat_hash_set<std::string> FindDecisiveSums(const Program& program);

}  // namespace whet
