// How the end of a loop is covered when its length is known only at run time.
//
// What the full register tiles leave over is taken by tiles of falling powers of two, each at most
// once. Every size is code of its own, and the sizes of several axes multiply.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "compiler/ir/index.h"

namespace whet {

// A number that divides every value of `index`. 0 if that is always 0.
int64_t KnownDivisor(const Index& index);

// The sizes, in elements, that may be needed after tiles of `size`, where the length is a multiple
// of `divisor`. They are whole vectors of `lanes`. Single vectors are left to a masked loop.
struct Remainders {
  absl::InlinedVector<int64_t, 6> sizes;
  bool masked = false;
};
Remainders RemaindersOf(int64_t size, int64_t lanes, int64_t divisor);

}  // namespace whet
