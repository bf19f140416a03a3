// The tensors that `whet run` and `whet pack` give to a library: from files, or made up.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/library.h"
#include "compiler/ir/array.h"

namespace whet {

// Reads the files of --input NAME=FILE.npy. Each NAME must be that of one of `known`, and come
// once.
absl::StatusOr<Arrays> ReadNamedArrays(const std::vector<std::string>& flags,
                                       std::span<const whet_tensor_info* const> known);

// Adds valid values, the same each time, for those of `tensors` that `arrays` lacks. A symbol's
// size comes from `dims` (NAME=N), or from an input in `arrays`, or is its typical one.
absl::Status MakeUpMissing(const Library& library, std::span<const whet_tensor_info* const> tensors,
                           const std::vector<std::string>& dims, Arrays& arrays);

}  // namespace whet
