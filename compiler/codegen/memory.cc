#include "compiler/codegen/memory.h"

#include <llvm/Analysis/VectorUtils.h>

#include <bit>
#include <utility>

#include "compiler/codegen/arithmetic.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/row_stride.h"

namespace whet {
namespace {

llvm::Type* StoredType(Builder& b, Type type) {
  return type == Type::kBool ? b.getInt8Ty() : RegisterType(b, type);
}

Value* FromStored(Builder& b, Type type, Value* value) {
  return type == Type::kBool ? b.CreateIsNotNull(value) : value;
}

Value* ToStored(Builder& b, Type type, Value* value) {
  return type == Type::kBool ? b.CreateZExt(value, value->getType()->getWithNewBitWidth(8)) : value;
}

// A run of lanes whose length is a power of two.
struct Run {
  unsigned first;
  unsigned count;
};

// The runs that make up `mask`, if it is known to be of the first few lanes. Short of AVX-512,
// plain accesses to those beat a masked one: AMD's masked stores are microcode, and other masks
// become an access for each lane.
std::vector<Run> RunsOf(const Builder& b, Value* mask) {
  const auto* known = llvm::dyn_cast<llvm::Constant>(mask);
  if (known == nullptr || InstructionSetOf(b.target()).has_mask_registers) return {};
  unsigned used = 0;
  for (unsigned lane = 0; std::cmp_less(lane, LanesOf(mask)); ++lane) {
    if (!known->getAggregateElement(lane)->isOneValue()) continue;
    if (used++ != lane) return {};
  }
  std::vector<Run> runs;
  for (unsigned first = 0; first < used; first += runs.back().count) {
    runs.push_back({first, std::bit_floor(used - first)});
  }
  return runs;
}

// The other lanes are 0.
Value* LoadRuns(Builder& b, Value* address, llvm::Type* vector, const std::vector<Run>& runs) {
  Value* whole = llvm::Constant::getNullValue(vector);
  llvm::Type* element = vector->getScalarType();
  for (const auto& [first, count] : runs) {
    // As one element, a run takes one instruction to load and insert.
    llvm::Type* run = b.getIntNTy(count * element->getScalarSizeInBits());
    Value* value =
        b.CreateAlignedLoad(run, b.CreateConstGEP1_64(element, address, first), llvm::Align(1));
    whole = b.CreateBitCast(whole, llvm::FixedVectorType::get(run, LanesOf(whole) / count));
    whole = b.CreateBitCast(b.CreateInsertElement(whole, value, first / count), vector);
  }
  return whole;
}

// Without AVX-512, x86 has no masked load of narrow elements, and LLVM takes a branch and a load
// for each. But a vector that has a lane in use and lies in one page can be loaded whole.
Value* LoadNarrowUnderMask(Builder& b, Value* address, llvm::Type* vector, Value* mask) {
  constexpr uint64_t kPageBytes = 4096;
  const uint64_t bytes = vector->getPrimitiveSizeInBits() / 8;
  Value* in_page = b.CreateAnd(b.CreatePtrToInt(address, b.getInt64Ty()), kPageBytes - 1);
  Value* fits = b.CreateICmpULE(in_page, b.getInt64(kPageBytes - bytes));
  Value* zeros = llvm::Constant::getNullValue(vector);
  const llvm::Align align(1);
  llvm::AllocaInst* result = b.Variable(vector);
  b.CreateStore(zeros, result);
  b.If(b.CreateOrReduce(mask), [&] {
    b.If(
        fits,
        [&] {
          Value* whole = b.CreateAlignedLoad(vector, address, align);
          b.CreateStore(b.CreateSelect(mask, whole, zeros), result);
        },
        [&] { b.CreateStore(b.CreateMaskedLoad(vector, address, align, mask, zeros), result); });
  });
  return b.Get(result);
}

void StoreRuns(Builder& b, Value* address, Value* value, const std::vector<Run>& runs) {
  for (const auto& [first, count] : runs) {
    b.CreateAlignedStore(b.CreateShuffleVector(value, llvm::createSequentialMask(first, count, 0)),
                         b.CreateConstGEP1_64(value->getType()->getScalarType(), address, first),
                         llvm::Align(1));
  }
}

// The elements at 0, 2, 4, ... Reads nothing after the last one in use.
Value* LoadAlternate(Builder& b, Value* first, Type type, const Lanes& lanes) {
  const int count = lanes.count;
  llvm::SmallVector<int, 16> evens = llvm::createStrideMask(0, 2, count);
  if (lanes.mask != nullptr) {
    Value* none = llvm::Constant::getNullValue(lanes.mask->getType());
    Value* mask = b.CreateShuffleVector(lanes.mask, none, llvm::createInterleaveMask(count, 2));
    return b.CreateShuffleVector(LoadAdjacent(b, first, type, 2 * count, mask), evens);
  }
  // The second load starts with the last element of the first.
  for (int lane = count / 2; lane < count; ++lane) ++evens[lane];
  Value* low = LoadAdjacent(b, first, type, count, nullptr);
  Value* high = LoadAdjacent(b, b.Advance(first, count - 1, ByteSize(type)), type, count, nullptr);
  return b.CreateShuffleVector(low, high, evens);
}

// Within each four lanes: runs of `run` elements of `x` and `y` in turn, from their first or their
// second `half`.
Value* Zip(Builder& b, Value* x, Value* y, int run, int half) {
  const int count = LanesOf(x);
  std::vector<int> sources;
  for (int lane = 0; lane < count; ++lane) {
    const int turn = lane % 4 / run;
    sources.push_back(turn % 2 * count + lane / 4 * 4 + 2 * half + turn / 2 + lane % run);
  }
  return b.CreateShuffleVector(x, y, sources);
}

// The address of each lane, if they lie a known distance apart and the target would take them one
// by one anyway. From a gather or a scatter, LLVM would extract each from a vector of addresses.
std::vector<Value*> SeparateAddresses(Builder& b, Value* base, Type type, const Lanes& lanes,
                                      const Index& offset) {
  const std::optional<Index> stride = LaneStride(b, lanes, offset);
  if (!stride || !stride->is_constant() || lanes.mask != nullptr || lanes.count == 1 ||
      InstructionSetOf(b.target()).has_mask_registers) {
    return {};
  }
  Value* first = b.Advance(base, FirstLane(lanes, offset, *stride), ByteSize(type));
  std::vector<Value*> addresses;
  addresses.reserve(lanes.count);
  for (int lane = 0; lane < lanes.count; ++lane) {
    addresses.push_back(
        b.CreateConstGEP1_64(StoredType(b, type), first, lane * stride->constant_term()));
  }
  return addresses;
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
  if (const std::vector<Run> runs = RunsOf(b, mask);
      !runs.empty() && ByteSize(type) < 4 && runs[0].count * ByteSize(type) <= 8) {
    return FromStored(b, type, LoadRuns(b, address, stored, runs));
  }
  if (ByteSize(type) < 4 && lanes >= 8 && b.target().architecture == Architecture::kX86 &&
      !InstructionSetOf(b.target()).has_mask_registers) {
    return FromStored(b, type, LoadNarrowUnderMask(b, address, stored, mask));
  }
  Value* zeros = llvm::Constant::getNullValue(stored);
  return FromStored(b, type, b.CreateMaskedLoad(stored, address, align, mask, zeros));
}

Value* LoadLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset) {
  const std::optional<Index> stride = LaneStride(b, lanes, offset);
  // Few CPUs can mask a load of narrow elements.
  if (stride == 2 && (lanes.mask == nullptr || ByteSize(type) >= 4)) {
    return LoadAlternate(b, b.Advance(base, FirstLane(lanes, offset, 2), ByteSize(type)), type,
                         lanes);
  }
  if (stride == 1) {
    Value* first = b.Advance(base, FirstLane(lanes, offset, 1), ByteSize(type));
    return LoadAdjacent(b, first, type, lanes.count, lanes.mask);
  }
  llvm::Type* stored = WithLanes(StoredType(b, type), lanes.count);
  if (const auto separate = SeparateAddresses(b, base, type, lanes, offset); !separate.empty()) {
    Value* vector = llvm::PoisonValue::get(stored);
    for (size_t lane = 0; lane < separate.size(); ++lane) {
      Value* element = b.CreateLoad(stored->getScalarType(), separate[lane]);
      vector = b.CreateInsertElement(vector, element, lane);
    }
    return FromStored(b, type, vector);
  }
  Value* addresses = LaneAddresses(b, base, type, lanes, offset);
  return FromStored(b, type,
                    b.CreateMaskedGather(stored, addresses, llvm::Align(ByteSize(type)), lanes.mask,
                                         llvm::Constant::getNullValue(stored)));
}

void StoreLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset,
                Value* value) {
  const llvm::Align align(ByteSize(type));
  value = ToStored(b, type, value);
  const std::optional<Index> stride = LaneStride(b, lanes, offset);
  if (stride == 0) {  // The lanes were folded away, so there is only one.
    if (LanesOf(value) > 1) value = b.CreateExtractElement(value, uint64_t{0});
    b.CreateAlignedStore(value, b.Advance(base, offset, ByteSize(type)), align);
    return;
  }
  value = b.Broadcast(value, lanes.count);
  if (stride != 1) {
    const std::vector<Value*> separate = SeparateAddresses(b, base, type, lanes, offset);
    for (size_t lane = 0; lane < separate.size(); ++lane) {
      b.CreateAlignedStore(b.CreateExtractElement(value, lane), separate[lane], align);
    }
    if (!separate.empty()) return;
    b.CreateMaskedScatter(value, LaneAddresses(b, base, type, lanes, offset), align, lanes.mask);
    return;
  }
  Value* first = b.Advance(base, FirstLane(lanes, offset, 1), ByteSize(type));
  if (lanes.mask == nullptr) {
    b.CreateAlignedStore(value, first, align);
  } else if (const std::vector<Run> runs = RunsOf(b, lanes.mask); !runs.empty()) {
    StoreRuns(b, first, value, runs);
  } else {
    b.CreateMaskedStore(value, first, align, lanes.mask);
  }
}

void StoreTransposed(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset,
                     std::vector<Value*> values) {
  static_assert(kTransposedVectors == 4);
  const auto row_length = static_cast<unsigned>(values.size());
  for (Value*& value : values) {
    value = b.Broadcast(ToStored(b, type, value), lanes.count);
    if (lanes.count < 4) value = b.CreateShuffleVector(value, {0, 1, 0, 1});
  }
  if (row_length == 3 && lanes.count >= 4 && lanes.mask == nullptr &&
      LaneStride(b, lanes, offset) == 3) {
    // Rows of three would take two stores each, and these have no gaps between them.
    Value* all = b.CreateShuffleVector(llvm::concatenateVectors(b, values),
                                       llvm::createInterleaveMask(lanes.count, row_length));
    b.CreateAlignedStore(all, b.Advance(base, FirstLane(lanes, offset, 3), ByteSize(type)),
                         llvm::Align(1));
    return;
  }
  values.resize(4, llvm::PoisonValue::get(values[0]->getType()));
  std::vector<Value*> rows;  // Row i has lanes i, i + 4, i + 8, ...
  for (const int half : {0, 1}) {
    Value* left = Zip(b, values[0], values[1], 1, half);
    Value* right = Zip(b, values[2], values[3], 1, half);
    for (const int quarter : {0, 1}) rows.push_back(Zip(b, left, right, 2, quarter));
  }
  for (int lane = 0; lane < lanes.lane->extent().constant_term(); ++lane) {
    Value* row = b.CreateShuffleVector(rows[lane % 4],
                                       llvm::createSequentialMask(lane / 4 * 4, row_length, 0));
    const Index at = Substitute(offset, {{{*lanes.lane, lane}}});
    b.CreateAlignedStore(row, b.Advance(base, at, ByteSize(type)), llvm::Align(1));
  }
}

}  // namespace whet
