#include "compiler/onnx/sparse.h"

#include <algorithm>

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet::importer {

absl::StatusOr<Array> Densify(const Array& values, const Array& indices,
                              const std::vector<int64_t>& shape, int64_t& bytes_left) {
  if (shape.size() > kMaxTensorRank) {
    return BadInput("its rank is over the limit of ", kMaxTensorRank);
  }
  const int64_t width = ByteSize(values.type());
  int64_t bytes = width;
  for (const int64_t extent : shape) {
    if (extent < 0) return BadInput("it has a dimension of ", extent);
    if (extent > bytes_left / bytes) return BadInput("the sparse tensors are over 2 GB when dense");
    bytes *= std::max<int64_t>(extent, 1);
  }
  bytes_left -= bytes;

  Array dense(values.type(), shape);
  std::fill_n(dense.data(), dense.byte_size(), std::byte{0});
  const std::vector<int64_t> extents =
      indices.shape().size() == 2 ? shape : std::vector{dense.size()};
  if (IsFloat(indices.type()) || indices.size() != values.size() * std::ssize(extents)) {
    return BadInput("its indices do not match its values");
  }
  int64_t next = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.GetInteger(next++);
      if (index < 0 || index >= extent) return BadInput("its index ", index, " is out of range");
      offset = offset * extent + index;
    }
    std::copy_n(values.data() + i * width, width, dense.data() + offset * width);
  }
  return dense;
}

}  // namespace whet::importer
