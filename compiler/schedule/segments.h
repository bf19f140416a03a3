#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/program.h"

namespace whet {

// A stage's elements at positions [begin, end) of one axis are `value`.
struct Segment {
  int64_t begin;
  int64_t end;
  Expr value;  // A node of the stage's body.
};

// Cuts an axis of fixed length wherever a kWhen at the top of the body, whose conditions are linear
// in that axis alone, changes its choice. The segments are in order, and none is empty.
std::vector<Segment> Segments(const Stage& stage, int axis);

}  // namespace whet
