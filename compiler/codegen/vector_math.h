// Functions of f32 scalars and vectors, without calls. Each is within 1e-6 of the true
// value, relatively, and treats infinities and NaN as the C library does.
#pragma once

#include <vector>

#include "compiler/codegen/builder.h"

namespace whet {

// These two give 0 below 1.7e-38: subnormal numbers would slow down all that follows on many CPUs.
Value* EmitExp(Builder& b, Value* x);
Value* EmitErfc(Builder& b, Value* x);

Value* EmitExpm1(Builder& b, Value* x);
Value* EmitLog(Builder& b, Value* x);
Value* EmitLog1p(Builder& b, Value* x);
Value* EmitTanh(Builder& b, Value* x);
Value* EmitAtan(Builder& b, Value* x);
Value* EmitErf(Builder& b, Value* x);
// 1 / (1 + e^-x). It may give 0 where that is subnormal.
Value* EmitSigmoid(Builder& b, Value* x);

// These two are right only where the magnitude of x is at most kLargestAngle, or x is NaN.
inline constexpr double kLargestAngle = 0x1p20;
Value* EmitSin(Builder& b, Value* x);
Value* EmitCos(Builder& b, Value* x);

// A power of two times what EmitExp gives, for arguments that are at most 0 or are NaN. The factor
// costs nothing if this is made outside the loop that uses it.
class FallingExp {
 public:
  // `factor` has the type of the arguments.
  FallingExp(Builder& b, Value* factor);
  Value* Emit(Builder& b, Value* x) const;

 private:
  std::vector<Value*> coefficients_;
};

}  // namespace whet
