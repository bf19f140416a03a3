// A routine's results are never prepacked, and so neither is what follows from them. Operators
// avoid calling one on constants.
#pragma once

#include <optional>
#include <vector>

#include "compiler/onnx/builder.h"

namespace whet::importer {

// Whether `tensor` depends on neither the model's inputs nor their sizes.
bool IsPrepackable(const Builder& builder, const Tensor& tensor);

// Whether to compute from `tensors` by an expression that takes `operations`, rather than by a
// routine that takes fewer: they are shape arithmetic, or prepack can do it in a fraction of a
// second.
bool IsBetterDoneAhead(const Builder& builder, const std::vector<Tensor>& tensors,
                       const Extent& operations);

// The elements of `tensor`, if it is prepackable and they are quickly worked out.
std::optional<Array> ValueWhenCompiling(const Builder& builder, const Tensor& tensor);

}  // namespace whet::importer
