// Takes the expression of a workload apart into the operations that libraries offer.
#pragma once

#include <optional>
#include <vector>

#include "compiler/backends/library_call.h"

namespace whet::patterns {

// Whether it reads nothing but constants.
bool IsConstant(const Program& workload, const Expr& expr);

// The other operand of a binary `op` that has this literal on either side.
std::optional<Expr> Beside(const Expr& expr, Op op, double literal);

// Sets the operation's activation, if `expr` is one, and returns what it is applied to.
Expr TakeActivation(const Expr& expr, WhetOperation& operation);

// A workload of one stage: activation(scale * reduction + terms...).
struct Layer {
  const Stage& stage;
  Expr reduction;
  // Reads of inputs, after the sum of all that is constant if there is any.
  std::vector<Expr> terms;
  LibraryCall call;  // Has the scale and the activation, and nothing else yet.
  // The scale stands for a division, which a multiplication would round in another way.
  bool divides = false;
};
std::optional<Layer> LayerOf(const Program& workload);

// A read, and the value that replaces it where one of the conditions is negative.
struct GuardedRead {
  Expr read;
  std::vector<Index> conditions;
  std::optional<Expr> fill;
};
std::optional<GuardedRead> AsGuardedRead(const Expr& expr);

// The two sides of a sum of products: of f32 and f32, or of u8 and constant i8 without their casts.
// The source is not constant.
struct Factors {
  GuardedRead source;
  Expr weights;  // Any constant expression, or a read.
  bool constant_weights;
};
std::optional<Factors> FactorsOf(const Program& workload, const Layer& layer, bool integers);

}  // namespace whet::patterns
