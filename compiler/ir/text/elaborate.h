// Gives names and types to the syntax of one statement.
//
// Numbers, variables and symbols have no type of their own, and neither has arithmetic on them
// alone. Such an expression takes the type of what it is combined with, or of its stage.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/text/syntax.h"
#include "compiler/ir/time_allowance.h"

namespace whet::parsing {

// What the statements so far have declared, and what they cost.
struct Declarations {
  absl::flat_hash_map<std::string, Tensor> tensors;
  std::set<std::string> symbols;
  int64_t work = 0;
  TimeAllowance time;
};

// Makes only calls that expr.h and index.h allow, whatever the syntax. Unusable after an error.
class Elaborator {
 public:
  explicit Elaborator(Declarations& declarations) : declarations_(declarations) {}

  // One dimension of a tensor's type. Names in it are declared as symbols.
  absl::StatusOr<Extent> DeclareExtent(const Syntax& syntax);
  absl::StatusOr<Var> BindVar(const std::string& name, TextPosition position, Extent extent);
  // The result has the type `wanted` only if `syntax` has no type of its own.
  absl::StatusOr<Expr> ToValue(const Syntax& syntax, Type wanted);

 private:
  // An expression's sort is the highest of its parts'.
  enum class Sort : uint8_t { kIndex, kUntyped, kTyped };
  // A definition without a type, which gets one wherever it is used.
  struct Alias {
    const Syntax* syntax;
    Sort sort;
  };
  using Local = std::variant<Var, Expr, Alias>;
  struct Access {
    const Tensor* tensor = nullptr;
    std::vector<Index> indices;
    std::vector<std::pair<Var, Expr>> lookups;  // For indices that are tensor elements.
  };
  class Nested;

  absl::Status Charge(const Syntax& syntax, int64_t work);
  absl::Status Bind(const std::string& name, TextPosition position, Local local);
  void Unbind(const std::string& name);
  const Local* FindLocal(const std::string& name) const;
  Sort SortOf(const Syntax& syntax);
  Sort SortOfCall(const Syntax& call);
  absl::StatusOr<int> DepthOf(const Syntax& syntax, const Expr& expr);

  absl::StatusOr<Index> ToIndex(const Syntax& syntax);
  absl::StatusOr<Index> NamedIndex(const Syntax& name);
  absl::StatusOr<Index> IndexOperation(const Syntax& syntax);
  absl::StatusOr<Extent> ToExtent(const Syntax& syntax);
  absl::Status AddConditions(const Syntax& syntax, std::vector<Index>& non_negative);
  absl::StatusOr<Var> BindRange(const Syntax& range);

  absl::StatusOr<Expr> Dispatch(const Syntax& syntax, Type wanted);
  absl::StatusOr<std::pair<Expr, Expr>> ToPair(const Syntax& parent, const Syntax& a,
                                               const Syntax& b, Type wanted);
  absl::StatusOr<Expr> NamedValue(const Syntax& name, Type wanted);
  absl::StatusOr<Expr> Operation(const Syntax& syntax, Op op, Type wanted);
  absl::StatusOr<Expr> Comparison(const Syntax& syntax);
  absl::StatusOr<Expr> Where(const Syntax& syntax, Type wanted);
  absl::StatusOr<Access> ToAccess(const Syntax& read);
  absl::StatusOr<Expr> ReadOrPad(const Syntax& read, const Syntax* fill);
  absl::StatusOr<Expr> Call(const Syntax& call, Type wanted);
  absl::StatusOr<Expr> CastCall(const Syntax& argument, Type type);
  absl::StatusOr<Expr> ReductionCall(const Syntax& call, Op op, Type wanted);
  absl::StatusOr<Expr> ChoiceCall(const Syntax& call, Type wanted);
  absl::StatusOr<Expr> LookupCall(const Syntax& call, Type wanted);
  absl::StatusOr<Expr> ToPosition(const Syntax& syntax);

  Declarations& declarations_;
  absl::flat_hash_map<std::string, Local> locals_;
  absl::flat_hash_map<const Syntax*, Sort> sorts_;
  // Holds each node, so that its address is not used again.
  absl::flat_hash_map<const ExprNode*, std::pair<Expr, int>> depths_;
  // Reads of one element share one node.
  std::map<std::pair<std::string, std::vector<Index>>, Expr> reads_;
  bool declaring_ = false;
  int live_vars_ = 0;
  int nesting_ = 0;
};

}  // namespace whet::parsing
