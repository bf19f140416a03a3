// The tensors that `whet run` and `whet pack` give to a library: from files, or made up.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/library.h"
#include "compiler/ir/array.h"
#include "compiler/ir/index.h"

namespace whet {

// Reads the files of --input NAME=FILE.npy. Each NAME must be that of one of `known`, and come
// once.
absl::StatusOr<Arrays> ReadNamedArrays(const std::vector<std::string>& flags,
                                       std::span<const whet_tensor_info* const> known);

// Reads the values of --dim NAME=N, each of which must be a size that the library allows.
absl::StatusOr<Sizes> ParseSizeFlags(const Library& library, const std::vector<std::string>& dims);

// Adds valid values, the same each time, for those of `tensors` that `arrays` lacks.
absl::Status MakeUpMissing(std::span<const whet_tensor_info* const> tensors, const Sizes& sizes,
                           Arrays& arrays);

}  // namespace whet
