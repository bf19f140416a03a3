// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "compiler/ir/array.h"

namespace whet {

// Takes format versions 1 to 3, in C or Fortran order and either byte order. The result is
// row-major and owns its elements. Every failure is InvalidArgument.
absl::StatusOr<Array> ParseNpy(std::string_view bytes);

// As ParseNpy. Errors start with the path.
absl::StatusOr<Array> ReadNpy(const std::string& path);

std::string SerializeNpy(const Array& array);

// Replaces `path` with the whole file or leaves it as it was.
absl::Status WriteNpy(const std::string& path, const Array& array);

}  // namespace whet
