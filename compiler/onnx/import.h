// Reads ONNX models. docs/operators.md lists the operators, the limits and what is refused.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"

namespace whet {

// Each operator becomes a few simple stages in its declared layout. Only shape arithmetic is
// evaluated; fusion and work on constants are left to later passes. The result passes Verify.
//
// Weights are constant operands, one for each use, in an order that follows from the structure of
// the graph: two exports of one architecture differ only in names. Weights may be mapped from the
// model's external data, which must not change while they are alive.
//
// Whatever is wrong with the file or the options is InvalidArgument. The message does not repeat
// `path`.
absl::StatusOr<Model> ImportOnnx(const std::filesystem::path& path, const ModelOptions& options);

// The same for the contents of a file. External data is refused, having no folder to lie in.
absl::StatusOr<Model> ImportOnnxBytes(std::string_view bytes, const ModelOptions& options);

namespace importer {
struct File;
}

// The same for a file that has been read (file.h).
absl::StatusOr<Model> ImportOnnxFile(const importer::File& file, const ModelOptions& options);

}  // namespace whet
