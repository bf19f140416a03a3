// What a name in a graph stands for. Sequences and optionals exist only during the import: the
// model that comes of it has nothing but tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "compiler/ir/expr.h"
#include "compiler/onnx/refusal.h"
#include "proto/status.h"

namespace whet::importer {

// Neighbouring elements of a sequence that one tensor holds.
struct Segment {
  enum class Kind : uint8_t {
    kOne,      // The tensor itself.
    kStacked,  // Its slices along `axis`, without that axis.
    kCut,      // Its pieces along `axis`, of `sizes`.
    // In the body of a loop that only appends to the sequence: all that it held before this turn.
    // The tensor is only a name.
    kEarlier,
  };

  Kind kind = Kind::kOne;
  Tensor tensor;
  int axis = 0;
  Extent count = 1;
  Tensor sizes;                 // i64[count].
  std::optional<Extent> width;  // Set if that is the size of every piece but the last.
  friend bool operator==(const Segment&, const Segment&) = default;
};
using Sequence = std::vector<Segment>;

// std::monostate is an empty optional, or an input that is left out. An optional that has an
// element is that element.
using Value = std::variant<std::monostate, Tensor, Sequence>;
using Values = std::vector<Value>;

// A Refusal, unless a loop around them is imported in another way, such as turn by turn.
template <typename... Parts>
absl::Status Irregular(const Parts&... parts) {
  return absl::FailedPreconditionError(Cat(parts...));
}
inline bool IsIrregular(const absl::Status& status) { return absl::IsFailedPrecondition(status); }

}  // namespace whet::importer
