#pragma once

#include "compiler/codegen/jit.h"
#include "compiler/schedule/implementations/implementation.h"
#include "proto/status.h"

namespace whet {

// What the guard's last test says of each block, for the workload's operands.
inline absl::StatusOr<Array> FailingBlocks(const Rewritten& rewritten, const Guard& guard,
                                           Arrays operands, OneOffRunner& runner) {
  for (const auto& [name, prepack] : rewritten.derived) {
    WHET_ASSIGN_OR_RETURN(const Arrays packed, runner.Run(prepack, operands));
    operands.insert(packed.begin(), packed.end());
  }
  Program tests = rewritten.program;
  tests.stages.insert(tests.stages.end(), guard.tests.begin(), guard.tests.end());
  tests.outputs = {guard.tests.back().tensor.name};
  WHET_ASSIGN_OR_RETURN(const Arrays results, runner.Run(RemoveDeadStages(tests), operands));
  return results.begin()->second;
}

}  // namespace whet
