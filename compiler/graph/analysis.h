// Questions that the passes ask about stages. The answers come from the expressions alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/ir_queries.h"

namespace whet {

using NameSet = absl::flat_hash_set<std::string>;
using NodeSet = absl::flat_hash_set<const ExprNode*>;
using StagesByName = absl::flat_hash_map<std::string, const Stage*>;

// Inlining stops at this many nodes in a stage, which bounds the size of a kernel.
inline constexpr int kMaxFusedNodes = 160;

inline bool IsUnit(const Var& var) { return var.extent() == 1; }

// The number of elements, taking each symbol to be of medium size. For comparisons only.
double NominalCount(const Shape& shape);

int NodeCount(const Expr& expr);
// The nodes that pass `test`, or have one below them that does.
NodeSet NodesOver(const Expr& expr, const std::function<bool(const Expr&)>& test);
NodeSet NodesOverReductions(const Expr& expr);
// `expr` without the casts around it that widen.
const Expr& Unwidened(const Expr& expr);
// The outermost reduction, or the last of several.
std::optional<Expr> ReductionOf(const Expr& expr);
// Roughly the vector instructions that one evaluation takes, not counting reads.
int ArithmeticCost(const Expr& expr);

// Whether a variable is under a division, modulo, min or max.
bool IsIrregular(const Index& index);
int CountIrregularReads(const Expr& expr);
int CountIrregularReads(const Program& program);
// Whether a read is irregular even as one offset, in which X[k / 64, k % 64] is just k.
bool HasIrregularAddress(const Expr& read);

// The positions of the stages that read each tensor, rising.
absl::flat_hash_map<std::string, std::vector<int>> ReadersOf(const Program& program);

// For each stage, whether it is below kMaxFusedNodes. To stay linear, a pass looks at a stage once
// for each tensor that it reads only if it is.
std::vector<bool> SmallStages(const Program& program);

// Whether `stage` reads no element of `tensor` twice, so that computing the element in place of the
// read repeats no work.
bool ReadsEachOnce(const Stage& stage, const std::string& tensor);
// Whether `tensor` is read in a branch of a `when` or in the body of a lookup.
bool ReadsUnderGuard(const Expr& expr, const std::string& tensor);
bool ReadsInReduction(const Expr& expr, const std::string& tensor);

// What prepack can hold: constant operands, and stages without symbols that read nothing else.
// Outputs are left out, since each run has to write them.
NameSet ConstantTensors(const Program& program);
// Whether `expr` reads only `constants` and depends on no symbol.
bool IsConstant(const Expr& expr, const NameSet& constants);
// Whether a table of the values of `expr` over `shape` would be larger than what it reads: it
// spreads a broadcast, or widens a matrix.
bool Inflates(const Expr& expr, const Shape& shape);

// How a stage uses its operands.
struct StageInfo {
  enum class Role : uint8_t {
    kElementwise,
    kReduction,  // None of those below: a mean, the maximum of a row.
    kPool,       // Every reduction variable slides a window.
    kDepthwise,  // A weighted window, each channel by itself.
    kWeighted,   // A sum of activations times constants: dense, convolution.
    kProduct,    // A sum of activations times activations.
  };

  Role role = Role::kElementwise;
  std::optional<Expr> reduction;
  // The constant factor, for kDepthwise and kWeighted.
  std::optional<Expr> weights;
  // The axes along which the weights vary, in the stage's order.
  std::vector<Var> channels;
  // The reduction's variables that are added to an axis, and its others.
  std::vector<Var> window;
  std::vector<Var> depth;

  bool is_contraction() const { return role >= Role::kDepthwise; }
  bool is_pointwise() const { return role == Role::kWeighted && window.empty(); }
};
StageInfo AnalyzeStage(const Stage& stage, const NameSet& constants);

}  // namespace whet
