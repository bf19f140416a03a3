#include "compiler/schedule/lowering/storage.h"

#include <set>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/long_sums.h"

namespace whet {
namespace {

// Room for the widest vector that may be read at the last element.
constexpr int64_t kSlackElements = 64;

// Takes whole cache lines from the end of an arena of `used` bytes.
Extent Take(Extent& used, const Extent& bytes) {
  Extent offset = used;
  used = used + CeilDiv(bytes, kCacheLineBytes) * kCacheLineBytes;
  return offset;
}

Temporary PlaceTemporary(const Shape& shape, Type type, bool in_scratch, Extent& used) {
  Temporary temporary{in_scratch, 0, Shape(shape.size())};
  Extent stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    // Rows a multiple of 1 KiB apart would all fall into the same few sets of the L1 cache.
    const int64_t bytes = stride.AsConstant().value_or(1) * ByteSize(type);
    if (bytes % 1024 == 0 && shape[axis] != 1) stride = stride + kCacheLineBytes / ByteSize(type);
    temporary.strides[axis] = stride;
    stride = stride * shape[axis];
  }
  temporary.offset = Take(used, (stride + kSlackElements) * ByteSize(type));
  return temporary;
}

// The loops inside the one over blocks keep an accumulator for each of their elements, and for a
// long sum a total too.
Extent PartialSumBytes(const Nest& nest, const Expr& reduction) {
  Extent bytes = int64_t{ByteSize(reduction->type)} * (RunsOfSum(reduction) ? 2 : 1);
  bool inside = false;
  for (const int axis : nest.schedule.order) {
    bytes = bytes * (inside ? nest.region[axis].capacity : Extent(TileSize(nest.schedule, axis)));
    inside = inside || axis == nest.schedule.vector_axis;
  }
  return bytes;
}

}  // namespace

void AssignStorage(Lowered& lowered) {
  std::set<std::string> arguments;
  for (const LoweredArgument& argument : lowered.arguments) arguments.insert(argument.tensor.name);
  for (Pass& pass : lowered.passes) {
    Extent scratch = 0;
    for (Nest& nest : pass.nests) {
      if (nest.block && nest.reduction) {
        nest.partial_sums = Take(scratch, PartialSumBytes(nest, *nest.reduction));
      }
      const Tensor& tensor = nest.stage.tensor;
      if (&nest != &pass.nests.back()) {
        Shape shape;
        for (const Span& span : nest.region) shape.push_back(span.capacity);
        lowered.temporaries[tensor.name] = PlaceTemporary(shape, tensor.type, true, scratch);
      } else if (!arguments.contains(tensor.name)) {
        lowered.temporaries[tensor.name] =
            PlaceTemporary(tensor.shape, tensor.type, false, lowered.shared_bytes);
      }
    }
    lowered.scratch_bytes = Max(lowered.scratch_bytes, scratch);
  }
}

}  // namespace whet
