// The elements of tensors that decide shapes, as extents, even where they depend on data.
//
// An element is traced back through the stages that copy it or do shape arithmetic on it. Only what
// cannot be worked out so becomes a computed symbol, and one element gets one symbol in a block and
// the blocks inside it:
//
//   Concat([1], Unsqueeze(n), [80])  is  [1, n, 80], and after that Mul(n, 2) is 2 * n
//
// A symbol is never negative. An element that may be is the difference of two, of which at least
// one is 0.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/builder.h"

namespace whet::importer {

// What becomes of a computed element that no symbol can hold.
enum class Reading : uint8_t {
  kSize,     // One that is negative or over kMaxOpenSize fails the run.
  kSigned,   // One whose magnitude is over kMaxOpenSize fails the run.
  kClamped,  // One whose magnitude is over kMaxOpenSize counts as having that magnitude.
};

// The elements in row-major order. Their number must be fixed, and they must be whole numbers.
absl::StatusOr<Shape> ElementsAsExtents(Builder& builder, const Tensor& tensor, Reading reading);

// The elements as FoldStage gives them, if they need no new symbol.
std::optional<std::vector<Expr>> DerivedElements(Builder& builder, const Tensor& tensor);

// Whether the tensor is one number that cannot have a fraction, whatever its type.
bool IsWholeNumber(const Builder& builder, const Tensor& tensor);

// max(value, 0), which for a signed element is one of its symbols.
Extent PositivePart(const Builder& builder, const Extent& value);

// A symbol that stands for `formula`, so that the shapes made from it stay simple. Equal formulas
// give one symbol. REQUIRES: in any run that meets the conditions, it lies from 0 to `most`.
Extent SymbolFor(Builder& builder, const std::string& name, const Extent& formula,
                 const Extent& most);

}  // namespace whet::importer
