// Operands on which a wrong kernel gives a wrong output.
//
// That takes some care. An output that is all NaN, or that an activation or a quantiser has pinned
// to its limits, would be equal for right and wrong kernels alike.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

struct TestData {
  Arrays operands;
  Arrays outputs;  // By the reference evaluator.
};

// Requires a verified program without symbols. The same program gives the same data.
//
// Values lie within Operand::values and keep lookups in range. Where the choice is free, signs are
// mixed, 8-bit integers use their whole range, and sums come out near 1 in size. If that gives
// outputs that are not finite, tamer operands are tried.
absl::StatusOr<TestData> MakeTestData(const Program& program);

// Where MakeTestData first tries the operand's values.
Operand::Values TestValues(const Program& program, const Operand& operand);
// The length of the longest sum that those values are scaled down for; 0 if there is none.
double ScaledTerms(const Program& program, const Operand& operand);

// The length of a reduction without symbols, or 1 if it is empty.
double TermCount(const Expr& reduction);

}  // namespace whet
