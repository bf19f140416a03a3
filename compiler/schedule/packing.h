// Storing an operand in the order in which a stage's loops read it.
//
// A register tile takes a few elements from each of many rows. Packed, those lie side by side, and
// a whole reduction reads one unbroken stream that the hardware can prefetch and that does not
// fight itself for cache sets. For a constant this is free. Any other operand is copied in each
// run, which pays only if it is read many times or would have to be gathered.
#pragma once

#include <string>
#include <vector>

#include "compiler/ir/program.h"
#include "compiler/schedule/contraction.h"

namespace whet {

// One dimension of a packed tensor: loop / divisor % modulus, with no modulo if that is 0.
struct Digit {
  int loop;
  int64_t divisor;
  int64_t modulus;
};
using PackedLayout = std::vector<Digit>;

PackedLayout LayoutFor(const Contraction& contraction, const Packable& operand,
                       const StageSchedule& schedule, const Target& target);

// As in "[i1/64,k0,i1%64]", where i counts the stage's axes and k those of its reduction.
std::string LayoutText(const Contraction& contraction, const PackedLayout& layout);

struct Packed {
  Stage stage;  // Padded with zeros to whole tiles.
  Expr read;    // Of that stage. Equal to the operand's read.
};
Packed Pack(const Contraction& contraction, const Packable& operand, const PackedLayout& layout,
            const std::string& name);

}  // namespace whet
