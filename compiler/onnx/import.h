// Reads ONNX models. docs/operators.md lists the operators, the limits and what is refused.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"
#include "compiler/onnx/file.h"

namespace whet {

// Each operator becomes a few simple stages in its declared layout. Only shape arithmetic is
// evaluated; fusion and work on constants are left to later passes. The result passes Verify.
//
// Weights are constant operands, one for each use, in an order that follows from the structure of
// the graph: two exports of one architecture differ only in names. Weights may be mapped from the
// model's external data, which must not change while they are alive.
//
// `file` comes from importer::ReadFile. Whatever is wrong with it or with the options is
// InvalidArgument. No message names the file's path.
absl::StatusOr<Model> ImportOnnxFile(const importer::File& file, const ModelOptions& options);

}  // namespace whet
