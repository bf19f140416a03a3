// The shapes of a model's inputs, from what the file declares and what the user asks for.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

struct BoundInputs {
  std::vector<Tensor> tensors;
  Dimensions dimensions;  // The symbols in their shapes.
};

// Binds `needed`, which are some of the file's inputs. Fails on an option that names nothing in the
// file, and on dimensions without a size, all of which the message lists with the flags to add.
absl::StatusOr<BoundInputs> BindInputs(const File& file, const std::vector<FileInput>& needed,
                                       const ModelOptions& options);

}  // namespace whet::importer
