#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/codegen/jit.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/row_stride.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"
#include "proto/status.h"

namespace whet {

// Compiles a workload and runs it in a process of its own, under qemu if this CPU cannot. Reading
// or writing past the end of a buffer, or else before its start, is a failure. So is writing
// between the rows of a tensor with a row stride; operands and results are given without those
// gaps.
absl::StatusOr<Arrays> RunAnywhere(const Program& workload, const Schedule& schedule,
                                   const Target& target, const Arrays& operands,
                                   const Sizes& sizes = {}, bool guard_at_end = true,
                                   const RowStrides& row_strides = {});
// The same for several sets of operands, with one compilation.
absl::StatusOr<std::vector<Arrays>> RunEachAnywhere(const Program& workload,
                                                    const Schedule& schedule, const Target& target,
                                                    std::span<const Arrays> operand_sets,
                                                    const Sizes& sizes, bool guard_at_end,
                                                    const RowStrides& row_strides);

// Runs a kernel for the host in this process.
inline absl::StatusOr<Arrays> RunKernel(const Program& workload, const Kernel& kernel,
                                        const Arrays& operands) {
  WHET_ASSIGN_OR_RETURN(const LoadedKernel code, LoadedKernel::Load(kernel));
  return CallKernel(workload, kernel, code, operands);
}

}  // namespace whet
