// Vectors of the width that every CPU has, for loops that compilers do not vectorise by themselves.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { kFloatLanes = 4 };

typedef float Floats __attribute__((vector_size(16)));
// What a comparison of Floats gives: all ones in each lane where it holds.
typedef int32_t Mask __attribute__((vector_size(16)));

static inline Floats LoadFloats(const float* first) {
  Floats floats;
  memcpy(&floats, first, sizeof floats);
  return floats;
}

static inline Floats SplatFloats(float value) { return (Floats){value, value, value, value}; }

static inline Floats ChooseFloats(Mask mask, Floats if_true, Floats if_false) {
  return (Floats)((mask & (Mask)if_true) | (~mask & (Mask)if_false));
}

static inline bool AnyLane(Mask mask) {
  uint64_t halves[2];
  memcpy(halves, &mask, sizeof halves);
  return (halves[0] | halves[1]) != 0;
}
