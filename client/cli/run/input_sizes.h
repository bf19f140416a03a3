// The shapes of the tensors that `whet run` makes up.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/library.h"
#include "compiler/ir/array.h"
#include "compiler/ir/index.h"

namespace whet {

// A size for each of the library's symbols. It is that in `chosen`, or that of an input in `given`,
// or else the typical one. If the model's conditions refuse those together, the typical ones give
// way where that helps; the error says what is wrong if it does not.
absl::StatusOr<Sizes> SizesForInputs(const Library& library, Session& session, Sizes chosen,
                                     const Arrays& given);

absl::StatusOr<std::vector<int64_t>> ShapeAt(const whet_tensor_info& info, const Sizes& sizes);

}  // namespace whet
