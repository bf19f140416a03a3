#pragma once

#include <utility>

#include "compiler/artifact/build.h"
#include "proto/status.h"

namespace whet {

inline absl::StatusOr<Executable> CompileExecutable(Model model, const Partition& partition,
                                                    const Plan& plan, const Target& target,
                                                    ExecutableOptions options) {
  const TargetPlan only{partition, plan, target};
  WHET_ASSIGN_OR_RETURN(std::vector<Executable> executables,
                        CompileExecutables(std::move(model), {&only, 1}, std::move(options)));
  return std::move(executables.front());
}

// Compiles a model and writes its library, as the driver does.
inline absl::StatusOr<BuiltLibrary> BuildLibrary(Model model, const Partition& partition,
                                                 const Plan& plan, const Target& target,
                                                 const BuildOptions& options) {
  const TargetPlan only{partition, plan, target};
  WHET_ASSIGN_OR_RETURN(std::vector<Executable> executables,
                        CompileExecutables(std::move(model), {&only, 1}, options.ForExecutable()));
  return WriteLibrary(std::move(executables), options.path);
}

}  // namespace whet
