// What each operator of expr.h means, applied to n values at once. Part of the reference evaluator.
// Every function is defined for any input.
#pragma once

#include <cstdint>

#include "compiler/ir/array.h"
#include "compiler/ir/expr.h"

// Compiles a function for each width of vector, and picks one when the program is loaded.
#if defined(__x86_64__)
#define WHET_FOR_EACH_CPU \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define WHET_FOR_EACH_CPU
#endif

namespace whet::reference {

// Values of one type, held elsewhere: floats widened to double, and the rest to int64_t.
struct Lanes {
  Type type = Type::kI64;
  double* reals = nullptr;
  int64_t* integers = nullptr;
};

// `a` may be `out`, here and below.
void CastLanes(Lanes a, Lanes out, int n);
void UnaryLanes(Op op, Lanes a, Lanes out, int n);
void BinaryLanes(Op op, Lanes a, Lanes b, Lanes out, int n);
void SelectLanes(const int64_t* condition, Lanes a, Lanes b, Lanes out, int n);
void FillLanes(const ExprNode& literal, Lanes out, int n);

// out = a + scale * b, wrapping.
void MultiplyAddLanes(const int64_t* a, int64_t scale, const int64_t* b, int64_t* out, int n);
// out = mask && a >= 0.
void NarrowMask(const int64_t* mask, const int64_t* a, int64_t* out, int n);
// Applies a division, modulo, min or max of indices.
void AtomLanes(Atom::Kind kind, const int64_t* a, const int64_t* b, int64_t* out, int n);

// Returns false if an active lane's offset is outside the array.
bool LoadLanes(const Array& array, const int64_t* offsets, const int64_t* active, Lanes out, int n);
void StoreLanes(Lanes a, const Array& array, int64_t offset, int n);

}  // namespace whet::reference
