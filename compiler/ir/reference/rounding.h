// The allowances of error_bounds.h, for each node of a program. Part of the reference evaluator.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/program.h"

namespace whet::reference {

// The error that one node may add. The `of_` fields multiply magnitudes.
struct Rounding {
  bool IsExact() const { return of_result == 0 && of_left == 0; }

  Op op;
  Type type;
  double of_result = 0;
  double of_left = 0;  // Of a sum, this applies to each term.
  double of_right = 0;
  double underflow = 0;    // What is lost if tiny values become zero.
  double whole_limit = 0;  // Whole numbers below this are exact. 0 where they need not be.
  bool padded = false;     // A factor is padded with zeros.
};

class RoundingRules {
 public:
  // `program` has no symbols, and must outlive this.
  RoundingRules(const Program& program, double growth);

  Rounding For(const Expr& node) const;
  // For a sum of `terms` products, which may be spread over sums that are nested in `node`.
  Rounding ForContraction(const Expr& node, double terms) const;

 private:
  void FindRunLengths(const Program& program);
  void FindDecisiveNodes(const Program& program);
  double RunLengthBehind(const Expr& node) const;
  Rounding ForSum(const Expr& node, double run_length, double growth) const;

  double growth_;
  // For each node, the length of the longest sum of products that it scales or shifts.
  absl::flat_hash_map<const ExprNode*, double> run_lengths_;
  // The nodes whose values go on to be floored, cast to integers or compared.
  absl::flat_hash_set<const ExprNode*> decisive_;
};

}  // namespace whet::reference
