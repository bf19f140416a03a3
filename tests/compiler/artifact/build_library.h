#pragma once

#include <utility>

#include "compiler/artifact/build.h"
#include "proto/status.h"

namespace whet {

// Compiles a model and writes its library, as the driver does.
inline absl::StatusOr<BuiltLibrary> BuildLibrary(Model model, const Partition& partition,
                                                 const Plan& plan, const Target& target,
                                                 const BuildOptions& options) {
  WHET_ASSIGN_OR_RETURN(Executable executable, CompileExecutable(std::move(model), partition, plan,
                                                                 target, options.ForExecutable()));
  return WriteLibrary(std::move(executable), options.path);
}

}  // namespace whet
