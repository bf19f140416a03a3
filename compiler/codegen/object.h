#pragma once

#include <llvm/IR/Module.h>
#include <llvm/Support/CodeGen.h>

#include <string>

#include "absl/status/statusor.h"
#include "compiler/schedule/target.h"

namespace whet {

// Selects instructions for `module` as it is, and returns a position-independent ELF object or its
// assembly. The module is left as LLVM's preparations for instruction selection have changed it.
absl::StatusOr<std::string> EmitMachineCode(llvm::Module& module, const Target& target,
                                            llvm::CodeGenFileType format);

}  // namespace whet
