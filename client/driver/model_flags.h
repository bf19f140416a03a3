// The flags that say how to read a model: --dim, --shape and --outputs.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"

namespace whet {

// The flags' values as they were typed, one for each time the flag was given.
struct ModelFlags {
  std::vector<std::string> dims;     // NAME=N, NAME=LO..[HI][:STEP][@A,B] or NAME=EXPR.
  std::vector<std::string> shapes;   // INPUT=1x3x224x224.
  std::vector<std::string> outputs;  // NAME,...
  bool shared = false;               // As in ModelOptions.
};

// The order of the flags does not matter. A range of one size counts as that size. Leaves out
// the outputs, which depend on the model.
absl::StatusOr<ModelOptions> ParseModelFlags(const ModelFlags& flags);

// The names in the values of --outputs, for a model that has `tensors`. A comma is part of a name
// after a backslash, and wherever the list would otherwise name something that the model lacks.
absl::StatusOr<std::vector<std::string>> ParseOutputs(const std::vector<std::string>& flags,
                                                      const std::set<std::string>& tensors);

// `flags` as a library keeps them, so that `whet pack` reads a new export as the first was read.
std::vector<std::string> KeptFlags(const ModelFlags& flags);
// Takes from `kept` each kind of flag that `given` lacks.
ModelFlags WithKeptFlags(ModelFlags given, std::span<const char* const> kept);

// "a, b" is {"a", "b"}.
std::vector<std::string> NamesIn(const std::string& list);

}  // namespace whet
