#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/driver/model_flags.h"
#include "compiler/ir/model.h"

namespace whet {

// Reads a .whet file, or any other as ONNX. The program has passed Verify for the model's
// dimensions. A fault in the file or the flags is InvalidArgument, with a message that is fit to
// print as it is.
absl::StatusOr<Model> LoadModel(const std::string& path, const ModelFlags& flags);

}  // namespace whet
