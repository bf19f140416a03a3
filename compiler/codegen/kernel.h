// Compiles one workload under one schedule. LLVM's headers stay inside this folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/row_stride.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

struct KernelArgument {
  // An operand or output of the workload, or the output of `prepack`.
  Tensor tensor;
  // Set for a packed constant. Its operands are constants of the workload, under the same names. It
  // has one output and no symbols, and arguments whose prepack prints the same hold the same bytes.
  std::optional<Program> prepack;
};

struct Kernel {
  // A position-independent ELF object whose one global symbol is the WhetKernel (runtime/call.h).
  // It may call libc and libm.
  std::string object;
  // In the order of WhetCall::arguments. An operand that the code does not read is left out.
  std::vector<KernelArgument> arguments;
  // Sizes of WhetCall::shared and of each thread's scratch, in the workload's symbols.
  Extent shared_bytes;
  Extent scratch_bytes;
};

// Requires a verified workload; fails on a schedule or row strides that do not suit it. The same
// arguments give the same bytes. Safe to call from several threads.
absl::StatusOr<Kernel> CompileKernel(const Program& workload, const Schedule& schedule,
                                     const Target& target, const std::string& symbol,
                                     const RowStrides& row_strides = {});

struct KernelListing {
  std::string llvm_ir;  // As instruction selection sees it, after the few passes that precede that.
  std::string assembly;
};

// For people: the code that CompileKernel makes of the same arguments.
absl::StatusOr<KernelListing> ListKernel(const Program& workload, const Schedule& schedule,
                                         const Target& target, const std::string& symbol,
                                         const RowStrides& row_strides = {});

// Compiles a program that runs once, such as a prepack graph, with a schedule chosen for a quick
// build. No argument of the result has a `prepack`.
absl::StatusOr<Kernel> CompileOneOff(const Program& program, const Target& target,
                                     const std::string& symbol);

}  // namespace whet
