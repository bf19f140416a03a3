#include "compiler/codegen/memory.h"

#include "compiler/codegen/arithmetic.h"
#include "compiler/schedule/pitch.h"

namespace whet {
namespace {

llvm::Type* StoredType(Builder& b, Type type) {
  return type == Type::kBool ? b.getInt8Ty() : RegisterType(b, type);
}

Value* FromStored(Builder& b, Type type, Value* value) {
  return type == Type::kBool ? b.CreateIsNotNull(value) : value;
}

// One pointer per lane. Gathers take twice as many 32-bit offsets as 64-bit ones.
Value* LaneAddresses(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset) {
  constexpr int64_t kLongestShortStride = 1 << 24;
  const std::optional<Index> stride = LaneStride(b, lanes, offset);
  if (stride && stride->is_constant() && std::abs(stride->constant_term()) < kLongestShortStride) {
    Value* first = b.Advance(base, FirstLane(lanes, offset, *stride), ByteSize(type));
    return b.CreateGEP(StoredType(b, type), first,
                       b.Ramp(b.getInt32Ty(), lanes.count, stride->constant_term()));
  }
  return b.CreateGEP(StoredType(b, type), base, b.Broadcast(b.Emit(offset), lanes.count));
}

}  // namespace

Index Buffer::Offset(const Shape& shape, const std::vector<Index>& indices) const {
  return strides ? StridedOffset(indices, shape, *strides) : Flatten(indices, shape);
}

std::optional<Index> LaneStride(const Builder& b, const Lanes& lanes, const Index& offset) {
  if (!b.Varies(offset)) return 0;
  std::optional<Index> stride = lanes.lane ? offset.StrideOf(*lanes.lane) : std::nullopt;
  if (!stride || b.Varies(*stride) || b.Varies(FirstLane(lanes, offset, *stride)))
    return std::nullopt;
  return stride;
}

Index FirstLane(const Lanes& lanes, const Index& offset, const Index& stride) {
  return lanes.lane ? offset - stride * *lanes.lane : offset;
}

Value* LoadAdjacent(Builder& b, Value* address, Type type, int lanes, Value* mask) {
  llvm::Type* stored = WithLanes(StoredType(b, type), lanes);
  const llvm::Align align(1);
  if (mask == nullptr) return FromStored(b, type, b.CreateAlignedLoad(stored, address, align));
  Value* zeros = llvm::Constant::getNullValue(stored);
  return FromStored(b, type, b.CreateMaskedLoad(stored, address, align, mask, zeros));
}

Value* LoadLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset) {
  if (LaneStride(b, lanes, offset) == 1) {
    Value* first = b.Advance(base, FirstLane(lanes, offset, 1), ByteSize(type));
    return LoadAdjacent(b, first, type, lanes.count, lanes.mask);
  }
  llvm::Type* stored = WithLanes(StoredType(b, type), lanes.count);
  Value* addresses = LaneAddresses(b, base, type, lanes, offset);
  return FromStored(b, type,
                    b.CreateMaskedGather(stored, addresses, llvm::Align(ByteSize(type)), lanes.mask,
                                         llvm::Constant::getNullValue(stored)));
}

void StoreLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset,
                Value* value) {
  const llvm::Align align(ByteSize(type));
  if (type == Type::kBool) value = b.CreateZExt(value, value->getType()->getWithNewBitWidth(8));
  const std::optional<Index> stride = LaneStride(b, lanes, offset);
  if (stride == 0) {  // The lanes were folded away, so there is only one.
    if (LanesOf(value) > 1) value = b.CreateExtractElement(value, uint64_t{0});
    b.CreateAlignedStore(value, b.Advance(base, offset, ByteSize(type)), align);
    return;
  }
  value = b.Broadcast(value, lanes.count);
  if (stride != 1) {
    b.CreateMaskedScatter(value, LaneAddresses(b, base, type, lanes, offset), align, lanes.mask);
    return;
  }
  Value* first = b.Advance(base, FirstLane(lanes, offset, 1), ByteSize(type));
  if (lanes.mask == nullptr) {
    b.CreateAlignedStore(value, first, align);
  } else {
    b.CreateMaskedStore(value, first, align, lanes.mask);
  }
}

}  // namespace whet
