// Sparse tensors, which Whet holds as dense ones.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"

namespace whet::importer {

// Zeros of `shape`, with each of `values` at its place in `indices`, which holds either offsets or
// rows of coordinates. A few bytes of a file can describe a huge tensor, so its size is taken from
// `bytes_left`.
absl::StatusOr<Array> Densify(const Array& values, const Array& indices,
                              const std::vector<int64_t>& shape, int64_t& bytes_left);

}  // namespace whet::importer
