#include "compiler/codegen/tile/tile_prefetch.h"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

constexpr int64_t kChunkBytes = 2 * kCacheLineBytes;
// Bounds the list, which is on the stack.
constexpr int64_t kMostListedChunks = 4096;
// Of tensors that are smaller together, much is still in L2.
constexpr int64_t kLeastSizeInL2s = 3;

Extent BytesOf(const Tensor& tensor) { return ElementCount(tensor.shape) * ByteSize(tensor.type); }

// Operations in one cache tile. For comparisons only.
double NominalWork(const Nest& nest) {
  constexpr int64_t kMiddlingSize = 64;
  if (!nest.reduction) return 0;
  Shape extents = ExtentsOf((*nest.reduction)->vars);
  for (const Span& span : nest.region) extents.push_back(span.capacity);
  double work = 1;
  for (const Extent& extent : extents) {
    work *= static_cast<double>(ValueWithSymbolsAt(extent, kMiddlingSize));
  }
  return work;
}

}  // namespace

TilePrefetcher::TilePrefetcher(Builder& b, const Pass& pass, const Buffers& buffers)
    : b_(b), pass_(pass) {
  if (pass.tiles.empty() || pass.nests.size() == 1) return;
  const Nest& heaviest = *std::ranges::max_element(pass.nests, {}, NominalWork);
  if (!heaviest.reduction) return;
  for (const Nest& nest : pass.nests) {
    if (&nest == &heaviest) continue;
    const Stage& stage = nest.stage;
    std::vector<Expr> touched = Reads(stage.body);
    touched.push_back(Read(stage.tensor, {stage.axes.begin(), stage.axes.end()}));
    for (const Expr& read : touched) {
      const auto buffer = buffers.find(read->tensor.name);
      // A small tensor is in L2 already, and a panel of weights has prefetches of its own.
      const bool small = BytesOf(read->tensor).AsConstant().value_or(INT64_MAX) < l2_bytes();
      const bool is_panel = nest.panel && nest.panel->read->tensor == read->tensor;
      if (buffer == buffers.end() || small || is_panel) continue;
      AddBox(nest, read, buffer->second, &nest < &heaviest);
    }
  }
  std::erase_if(boxes_, [&](const Box& box) {
    return std::ranges::none_of(
        box.sides, [&](const Interval& side) { return UsesAny(side.lowest, pass.tiles); });
  });
  excess_bytes_ = -kLeastSizeInL2s * l2_bytes();
  for (const Box& box : boxes_) excess_bytes_ = excess_bytes_ + BytesOf(box.tensor);
  if (excess_bytes_.AsConstant().value_or(0) < 0) return;
  heaviest_ = &heaviest;
  most_chunks_ = std::min(kMostListedChunks, l2_bytes() * 3 / 4 / kChunkBytes);
  list_ = b.Variable(llvm::ArrayType::get(b.getPtrTy(), most_chunks_));
  listed_ = b.Variable(b.getInt64Ty());
  fetched_ = b.Variable(b.getInt64Ty());
}

void TilePrefetcher::AddBox(const Nest& nest, const Expr& read, const Buffer& buffer,
                            bool of_next_tile) {
  std::map<Var, Interval> ranges;
  for (size_t axis = 0; axis < nest.region.size(); ++axis) {
    const Span& span = nest.region[axis];
    ranges.emplace(nest.stage.axes[axis], Interval{span.begin, span.end - 1});
  }
  Visit(nest.stage.body, [&](const Expr& node) {
    for (const Var& var : node->vars) ranges.emplace(var, Interval{0, var.extent() - 1});
  });
  const Tensor& tensor = read->tensor;
  // The stages of a pass that read one tensor read about the same part of it.
  if (std::ranges::count(boxes_, tensor, &Box::tensor) > 0) return;
  Box& box = boxes_.emplace_back(Box{tensor, buffer, {}, of_next_tile});
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    box.sides.push_back(
        Bounds(read->indices[axis], ranges).value_or(Interval{0, tensor.shape[axis] - 1}));
  }
}

// A variable in place of `index`, which keeps the indices that are made of it small.
Index TilePrefetcher::Defined(const Index& index) {
  if (index.is_constant()) return index;
  const Var name("side", Index::kLimit);
  b_.Define(name, b_.Emit(index));
  return name;
}

TilePrefetcher::Runs TilePrefetcher::RunsOf(const Box& box, const Substitution& tile) {
  const Shape& shape = box.tensor.shape;
  const int bytes = ByteSize(box.tensor.type);
  Runs runs{box.buffer.base};
  Index run = 1;  // Elements.
  bool unbroken = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    std::vector<Index> unit(shape.size());
    unit[axis] = 1;
    const Index stride = box.buffer.Offset(shape, unit);
    const Index first = Max(Substitute(box.sides[axis].lowest, tile), 0);
    const Index last = Min(Substitute(box.sides[axis].highest, tile), shape[axis] - 1);
    const Index count =
        first == 0 && last == shape[axis] - 1 ? shape[axis] : Defined(Max(last + 1 - first, 0));
    runs.first = b_.Advance(runs.first, Defined(first) * stride, bytes);
    unbroken = unbroken && stride == run;
    if (unbroken) {
      run = run * count;
    } else if (count != 1) {
      runs.outer.emplace(runs.outer.begin(), count, stride * bytes);
    }
  }
  runs.chunks = Defined(CeilDiv(Defined(run * bytes), kChunkBytes));
  return runs;
}

void TilePrefetcher::List(const Runs& runs, size_t level, Value* address) {
  const bool in_run = level == runs.outer.size();
  const Index count = in_run ? runs.chunks : runs.outer[level].first;
  const Index stride = in_run ? kChunkBytes : runs.outer[level].second;
  b_.For(b_.getInt64(0), b_.Emit(count), 1, [&](Value* i) {
    Value* at = b_.CreatePtrAdd(address, b_.CreateMul(i, b_.Emit(stride)));
    if (!in_run) return List(runs, level + 1, at);
    Value* listed = b_.Get(listed_);
    b_.CreateStore(at, b_.CreateGEP(b_.getPtrTy(), list_, listed));
    b_.CreateStore(b_.CreateAdd(listed, b_.getInt64(1)), listed_);
  });
}

void TilePrefetcher::StartCacheTile(absl::FunctionRef<void(const std::vector<Var>&)> define_next) {
  if (heaviest_ == nullptr) return;
  // After the last tile, the outermost variable is one past its range.
  std::vector<Var> next;
  Substitution next_tile;
  for (const Var& var : pass_.tiles) {
    const Extent extent = var.extent() + (next.empty() ? 1 : 0);
    next_tile.vars[var] = next.emplace_back("next", extent);
  }
  define_next(next);
  std::vector<Runs> all;
  Index chunks = 0;
  for (const Box& box : boxes_) {
    // Those that are needed sooner go first.
    const Runs& runs = *all.insert(box.of_next_tile ? all.end() : all.begin(),
                                   RunsOf(box, box.of_next_tile ? next_tile : Substitution()));
    Index count = runs.chunks;
    for (const auto& [times, stride] : runs.outer) count = count * times;
    chunks = chunks + count;
  }
  b_.CreateStore(b_.getInt64(0), listed_);
  b_.CreateStore(b_.getInt64(0), fetched_);
  b_.If(b_.AllNonNegative(std::array{most_chunks_ - chunks, excess_bytes_}), [&] {
    for (const Runs& runs : all) List(runs, 0, runs.first);
  });
  Index tiles = heaviest_->block ? heaviest_->block->extent() : 1;
  for (int axis = 0; axis < std::ssize(heaviest_->region); ++axis) {
    const Span& span = heaviest_->region[axis];
    const Index length = Defined(Max(span.end - span.begin, 0));
    tiles = tiles * CeilDiv(length, TileSize(heaviest_->schedule, axis));
  }
  per_register_tile_ = b_.Emit(CeilDiv(Defined(chunks), Max(Defined(tiles), 1)));
}

void TilePrefetcher::BeforeRegisterTile(const Nest& nest) {
  if (&nest != heaviest_) return;
  Value* begin = b_.Get(fetched_);
  Value* end = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin,
                                        b_.CreateAdd(begin, per_register_tile_), b_.Get(listed_));
  b_.For(begin, end, 1, [&](Value* i) {
    Value* chunk = b_.CreateLoad(b_.getPtrTy(), b_.CreateGEP(b_.getPtrTy(), list_, i));
    for (int64_t offset = 0; offset < kChunkBytes; offset += kCacheLineBytes) {
      // For reading, into L2, as data.
      b_.CreateIntrinsic(llvm::Intrinsic::prefetch, chunk->getType(),
                         {b_.CreatePtrAdd(chunk, b_.getInt64(offset)), b_.getInt32(0),
                          b_.getInt32(2), b_.getInt32(1)});
    }
  });
  b_.CreateStore(end, fetched_);
}

}  // namespace whet
