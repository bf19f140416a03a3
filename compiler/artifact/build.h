// Makes a model into a library that stands alone, and a C header for it.
//
// The library is the kernels, the packed weights, tables that describe the model
// (runtime/tables.h), and a precompiled runtime that reads them. No C is compiled here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/executable.h"

namespace whet {

struct BuildOptions {
  ExecutableOptions ForExecutable() const;

  // Ends in ".so" or ".a". The header goes beside it, ending in ".h".
  std::string path;
  // Starts every symbol. If empty, it is made from the file's name.
  std::string name;
  // Leaves the weights out, for the caller to give to `prepack`. So does a weight without a value.
  bool runtime_weights = false;
  // Kept in the descriptor, so that another export of the model can be read in the same way.
  std::vector<std::string> flags;
};

struct BuiltTarget {
  int64_t weight_bytes = 0;  // That it reads.
  int64_t context_bytes = 0;
};

struct BuiltLibrary {
  std::string name;
  std::string header_path;
  std::string graph_hash;
  bool runtime_weights = false;
  int64_t weight_bytes = 0;  // Packed, for all targets together.
  std::vector<BuiltTarget> targets;
};

// Reports the faults in `options` that WriteLibrary would. Writes nothing.
absl::Status CheckBuildOptions(const BuildOptions& options);

// Writes what CompileExecutables gave as the library at `path`, and its header. Replaces each file
// whole, or leaves it as it was. The same arguments give the same bytes. Weights that only
// `executables` hold are freed before linking, which needs twice their size.
absl::StatusOr<BuiltLibrary> WriteLibrary(std::vector<Executable> executables,
                                          const std::string& path);

}  // namespace whet
