// The value of one tensor element, as an immutable expression.
//
// The functions that make expressions check types with WHET_CHECK, so code that reads user input
// asks Accepts() first. Subexpressions may be shared; every walk here visits a shared node once.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/index.h"
#include "compiler/ir/type.h"

namespace whet {

// A dense row-major array. Within a program the name identifies it; any string is a name.
struct Tensor {
  std::string name;
  Type type = Type::kF32;
  Shape shape;
  friend bool operator==(const Tensor&, const Tensor&) = default;
};

// Integer arithmetic wraps. Float arithmetic is IEEE, except that a multiply and an add may be
// fused and a reduction may take its terms in any order.
enum class Op : uint8_t {
  kLiteral,
  kIndex,   // indices[0] as an i64.
  kRead,    // tensor[indices], which must be inside the tensor.
  kCast,    // Float to integer truncates and saturates, with NaN as 0. To bool is `!= 0`.
  kSelect,  // operands[0] ? operands[1] : operands[2]. All three are evaluated.
  // operands[0] if every one of `indices` is >= 0, else operands[1]. Only the chosen one is
  // evaluated, so this is what guards a read: padding, concatenation.
  kWhen,
  // operands[1] with vars[0] set to the integer operands[0]. A value outside the variable's range
  // fails the run with an error.
  kLookup,

  // Reductions of operands[0] over `vars`. With no terms: 0, 1, the lowest value, the highest value
  // (infinities for floats).
  kSum,
  kProduct,
  kMaxOf,  // Ignores NaN, as does kMinOf.
  kMinOf,
  kMaximumOf,  // NaN if any term is, as is kMinimumOf. Floats only.
  kMinimumOf,

  kNeg,  // No pass cancels a pair: the importer writes -(-x * f) to keep an extreme f unmerged.
  kAbs,
  kNot,  // bool only.
  // Floats only, from here to kCos.
  kFloor,
  kCeil,
  kRound,  // To nearest, ties to even.
  kSqrt,
  kExp,
  kExpm1,  // exp(x) - 1. This, kLog1p and kErfc stay accurate where their formulas cancel.
  kLog,
  kLog1p,  // log(1 + x).
  kTanh,
  kAtan,
  kErf,
  kErfc,  // 1 - erf(x).
  kTan,
  kSin,
  kCos,

  kAdd,
  kSub,
  kMul,
  kDiv,      // Integers truncate, and x / 0 is 0.
  kRem,      // Has the sign of the dividend. For integers x % 0 is 0.
  kMin,      // b < a ? b : a, so a NaN on the left is kept and one on the right is not.
  kMax,      // a < b ? b : a.
  kMinimum,  // NaN if either is. Floats only, from here to kPow.
  kMaximum,
  kPow,
  kEq,  // The three comparisons give bool.
  kLt,
  kLe,
  kAnd,  // bool only, as is kOr.
  kOr,
  kBitAnd,  // Integers only, from here on.
  kBitOr,
  kBitXor,
  // Both shifts fill with zeros. A count that is negative, or no less than the width, gives 0.
  kShiftLeft,
  kShiftRight,
};

inline bool IsReduction(Op op) { return op >= Op::kSum && op <= Op::kMinimumOf; }
inline bool IsUnary(Op op) { return op >= Op::kNeg && op <= Op::kCos; }
inline bool IsBinary(Op op) { return op >= Op::kAdd; }
inline bool IsBitwise(Op op) { return op >= Op::kBitAnd; }
inline bool IsTranscendental(Op op) { return (op >= Op::kExp && op <= Op::kCos) || op == Op::kPow; }
// Whether `op` is a reduction to the highest or the lowest term, however it treats NaN.
inline bool TakesHighest(Op op) { return op == Op::kMaxOf || op == Op::kMaximumOf; }
inline bool TakesLowest(Op op) { return op == Op::kMinOf || op == Op::kMinimumOf; }
// Whether a reduction, unary or binary operator is defined on operands of `type`.
bool Accepts(Op op, Type type);

struct ExprNode;

class Expr {
 public:
  explicit Expr(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  // The node's identity, for memo tables.
  const ExprNode* get() const { return node_.get(); }

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op;
  Type type;
  std::vector<Expr> operands;
  std::vector<Index> indices;
  std::vector<Var> vars;  // Bound by this node.
  Tensor tensor;          // kRead.
  double real = 0;        // kLiteral of a float type, already rounded to it.
  int64_t integer = 0;    // kLiteral of any other type. Of a u64, the bits.
};

// `value` converted to `type` as kCast would.
Expr Literal(Type type, double value);
Expr IntegerLiteral(Type type, int64_t value);
Expr IndexValue(Index index);
Expr Read(Tensor tensor, std::vector<Index> indices);
// A read that gives `fill` outside the tensor.
Expr PaddedRead(const Tensor& tensor, const std::vector<Index>& indices, Expr fill);
// Returns `value` itself if it has the type already.
Expr Cast(Type type, Expr value);
Expr Select(Expr condition, Expr if_true, Expr if_false);
// Drops conditions that always hold. Returns one of the two values if the choice can be proved.
Expr When(std::vector<Index> non_negative, Expr if_true, Expr if_false);
Expr Lookup(Var var, Expr position, Expr body);
// Returns `body` if there are no variables.
Expr Reduce(Op op, std::vector<Var> vars, Expr body);
Expr Unary(Op op, Expr a);
// The operands have one type.
Expr Binary(Op op, Expr a, Expr b);
// What a reduction of no terms gives.
Expr Identity(Op reduction, Type type);
// kAdd for kSum, and so on.
Op Combiner(Op reduction);
// The variant of a maximum or minimum that propagates NaN. Any other operator, and any operator on
// a type without NaN, is returned unchanged.
Op KeepingNan(Op op, Type type);

inline Expr operator+(Expr a, Expr b) { return Binary(Op::kAdd, std::move(a), std::move(b)); }
inline Expr operator-(Expr a, Expr b) { return Binary(Op::kSub, std::move(a), std::move(b)); }
inline Expr operator*(Expr a, Expr b) { return Binary(Op::kMul, std::move(a), std::move(b)); }
inline Expr operator/(Expr a, Expr b) { return Binary(Op::kDiv, std::move(a), std::move(b)); }

// Whether `expr` is a literal equal to `value`.
bool IsLiteral(const Expr& expr, double value);
// Whether `expr` is a kSum directly over a kMul.
bool IsSumOfProducts(const Expr& expr);

// Calls `visit` on each distinct node, operands first, left to right.
void Visit(const Expr& expr, const std::function<void(const Expr&)>& visit);

// Rebuilds `expr` from the leaves up. `rewrite` sees each node with its operands already rewritten
// and returns it or a replacement of the same type.
Expr Rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rewrite);

// `expr` with other operands; itself if they are the same.
Expr WithOperands(const Expr& expr, std::vector<Expr> operands);

// Replaces free variables, and symbols everywhere, the shapes of the tensors read included. Bound
// variables are replaced by fresh ones, so the result can be nested in a copy of itself.
Expr Substitute(const Expr& expr, const Substitution& substitution);

std::set<Var> FreeVars(const Expr& expr);

// The kRead nodes, in the order of Visit.
std::vector<Expr> Reads(const Expr& expr);

}  // namespace whet
