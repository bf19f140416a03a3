#include "compiler/backends/library_call.h"

#include <algorithm>

namespace whet {

LibraryCall::LibraryCall() {
  operation.scale = 1;
  operation.rows = operation.columns = operation.terms = operation.groups = 1;
  std::ranges::fill(operation.batch, 1);
  std::ranges::fill(operation.windows, WhetWindow{1, 1, 1, 1, 1, 0});
}

void LibraryCall::Set(int64_t& field, const Extent& value) {
  const int64_t word = &field - reinterpret_cast<int64_t*>(&operation);
  field = value.constant_term();
  symbolic.erase(word);
  if (!value.is_constant()) symbolic.emplace(word, value);
}

WhetOperation LibraryCall::At(const Sizes& sizes) const {
  WhetOperation sized = operation;
  for (const auto& [word, value] : symbolic) {
    reinterpret_cast<int64_t*>(&sized)[word] = value.Evaluate(sizes);
  }
  return sized;
}

}  // namespace whet
