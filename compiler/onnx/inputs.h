// The shapes of a model's inputs, from what the file declares and what the user asks for.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

struct BoundInputs {
  std::vector<Tensor> tensors;
  Dimensions dimensions;  // The symbols in their shapes.
};

// The file's inputs, in which each dimension without a size has a name that --dim accepts. One that
// the file leaves unnamed is called after its input and axis, as "images_dim2".
std::vector<FileInput> NamedInputs(const File& file, const ModelOptions& options);

// Fails if one of `needed` has no shape in the file or the options. The message has --shape flags,
// with ranks for which `try_import` succeeds.
absl::Status CheckRanksAreKnown(const std::vector<FileInput>& needed, const ModelOptions& options,
                                const std::function<absl::Status(const ModelOptions&)>& try_import);

// Binds `needed`, which are some of the file's inputs. A dimension that the options say nothing of
// may be any size from 0 up. Fails on an option that names nothing in the file.
// REQUIRES: the ranks are known.
absl::StatusOr<BoundInputs> BindInputs(const File& file, const std::vector<FileInput>& needed,
                                       const ModelOptions& options);

}  // namespace whet::importer
