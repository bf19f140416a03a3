#include "compiler/ir/reference/opaque.h"

namespace whet::reference {

absl::Status EvaluateOpaque(const std::string& routine, std::span<const Array> /*arguments*/,
                            std::span<const int64_t> /*sizes*/, std::span<Array> /*results*/) {
  return absl::InvalidArgumentError("there is no routine " + routine);
}

}  // namespace whet::reference
