#pragma once

#include <llvm/IR/Module.h>

#include <string>

#include "absl/status/statusor.h"
#include "compiler/schedule/target.h"

namespace whet {

// Selects instructions for `module` as it is, and returns a position-independent ELF object.
absl::StatusOr<std::string> EmitObject(llvm::Module& module, const Target& target);

}  // namespace whet
