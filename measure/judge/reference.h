// The judge of outputs, for workers and for tests.
//
// Each element must be as close to the reference evaluator's as the terms of its own definition
// allow. compiler/ir/reference/error_bounds.h has the rule.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

// What a program gives for one set of operands. Not thread-safe.
class Reference {
 public:
  // Requires a verified program without symbols. Fails as Evaluate does.
  static absl::StatusOr<Reference> Make(Program program, Arrays operands);

  const Program& program() const { return program_; }
  const Arrays& operands() const { return operands_; }
  const Arrays& outputs() const { return outputs_; }

  // The share of elements that are finite and have a bound, in the output that has fewest. It is
  // estimated from a sample.
  double FiniteShare() const;

  // Compares every element, and describes the first that is wrong. `outputs` has the types and the
  // sizes of outputs(). `growth` is Space::ErrorGrowth. The first doubtful element may cost one
  // more evaluation.
  absl::Status Check(const Arrays& outputs, double growth = 1);

 private:
  Reference(Program program, Arrays operands)
      : program_(std::move(program)), operands_(std::move(operands)) {}

  // Evaluates the errors for `growth`, and the outputs if there are none yet.
  absl::Status Bound(double growth);
  // Null if the output is exact, or its errors have not been evaluated.
  const Array* ErrorsOf(const std::string& output, double growth) const;
  absl::Status Compare(const Arrays& outputs, double growth) const;

  Program program_;
  Arrays operands_;
  Arrays outputs_;
  std::map<double, Arrays> errors_;  // By growth.
};

}  // namespace whet
