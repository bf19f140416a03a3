#include "compiler/schedule/lowering/regions.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/remainders.h"
#include "compiler/schedule/segments.h"
#include "proto/status.h"

namespace whet {
namespace {

// Boxes are handed from consumer to producer without being clipped to their tensors. They then stay
// linear in the tile's number, and their widths cancel to constants.
using Box = std::vector<Interval>;

// Widens the boxes in `needed` by what `nest` reads while it computes `box`.
void AddReads(const Nest& nest, const Box& box, std::map<std::string, Box>& needed) {
  std::map<Var, Interval> ranges;
  for (size_t axis = 0; axis < box.size(); ++axis) ranges.emplace(nest.stage.axes[axis], box[axis]);
  for (const Nest* each = &nest; each != nullptr; each = each->fallback.get()) {
    Visit(each->stage.body, [&](const Expr& node) {
      for (const Var& var : node->vars) ranges.emplace(var, Interval{0, var.extent() - 1});
    });
  }
  for (const Expr& read : Reads(nest)) {
    const auto found = needed.find(read->tensor.name);
    if (found == needed.end()) continue;
    Box& so_far = found->second;
    for (size_t axis = 0; axis < read->indices.size(); ++axis) {
      const Interval more =
          Bounds(read->indices[axis], ranges).value_or(Interval{0, read->tensor.shape[axis] - 1});
      if (axis == so_far.size()) so_far.push_back(more);
      so_far[axis] = {Min(so_far[axis].lowest, more.lowest),
                      Max(so_far[axis].highest, more.highest)};
    }
  }
}

// A bound on `width` that holds in every tile. A number makes the strides in scratch numbers too,
// so one of at most `room` is not cut down to a symbolic extent.
Extent Capacity(const Index& width, const Extent& extent, int64_t room) {
  Substitution first_tile;
  for (const Var& var : VarsOf({width})) first_tile.vars[var] = 0;
  const Extent first = Substitute(width, first_tile);
  for (int slack = 0; slack < 1024; slack = 2 * slack + 1) {
    const Extent bound = first + slack;
    if (!ProveNonNegative(bound - width)) continue;
    const bool stays = !extent.is_constant() && bound.AsConstant().value_or(room + 1) <= room;
    return Max(stays ? bound : Min(bound, extent), 0);
  }
  return extent;
}

// The lengths that a span takes in the various tiles, if they can be listed.
std::optional<std::set<int64_t>> Lengths(const Index& length) {
  constexpr int64_t kMostTiles = 1 << 14;
  if (HasSymbol(length)) return std::nullopt;
  Substitution as_symbols;
  Sizes counts;
  int64_t tiles = 1;
  for (const Var& var : VarsOf({length})) {
    const int64_t count = var.extent().AsConstant().value_or(kMostTiles + 1);
    tiles *= std::min(count, kMostTiles + 1);
    if (tiles > kMostTiles) return std::nullopt;
    counts[Cat(var.id())] = count;
    as_symbols.vars[var] = Index::Symbol(Cat(var.id()));
  }
  const Index formula = Substitute(length, as_symbols);
  std::set<int64_t> lengths;
  Sizes at = counts;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    int64_t rest = tile;
    for (const auto& [name, count] : counts) {
      at[name] = rest % count;
      rest /= count;
    }
    lengths.insert(std::max<int64_t>(formula.Evaluate(at), 0));
  }
  return lengths;
}

// A few known remainders each get a tile of just their size. Others are covered by powers of two.
void ChooseTileSizes(Span& span, const StageSchedule& schedule, int axis) {
  constexpr size_t kMostExactSizes = 3;
  const int64_t size = TileSize(schedule, axis);
  const int64_t lanes = LanesAlong(schedule, axis);
  if (size == 1) {
    span.sizes = {1};
    return;
  }
  if (const std::optional<std::set<int64_t>> lengths = Lengths(span.end - span.begin)) {
    std::set<int64_t> sizes;
    for (const int64_t length : *lengths) {
      if (length >= size) sizes.insert(size);
      if (length % size > 0) sizes.insert(length % size);
    }
    span.sizes.assign(sizes.rbegin(), sizes.rend());
    if (sizes.size() <= kMostExactSizes) return;
  }
  const bool symbolic = HasSymbol(span.end);
  const int64_t divisor = symbolic ? std::gcd(KnownDivisor(span.begin), KnownDivisor(span.end)) : 1;
  const Remainders remainders = RemaindersOf(size, lanes, divisor);
  span.sizes = {size};
  span.sizes.insert(span.sizes.end(), remainders.sizes.begin(), remainders.sizes.end());
  span.masked = remainders.masked;
  if (symbolic && span.capacity.is_constant()) {
    std::erase_if(span.sizes, [&](int64_t each) { return each > span.capacity.constant_term(); });
  }
}

Box CutIntoTiles(const Nest& host, std::vector<Var>& tiles) {
  Box box(host.stage.axes.size());
  for (const int axis : host.schedule.tile_order) {
    const Extent& extent = host.stage.tensor.shape[axis];
    const int64_t size = host.schedule.tile[axis] * TileSize(host.schedule, axis);
    if (size == 0 || CeilDiv(extent, size) == 1) {
      box[axis] = {0, extent - 1};
      continue;
    }
    const Var& tile = tiles.emplace_back("tile", CeilDiv(extent, size));
    box[axis] = {tile * size, tile * size + size - 1};
  }
  return box;
}

// Whether the register tiles along the axis are the blocks of Nest::of_block. A shorter tile would
// not know its place in its block, and need the code of every place.
bool HasWholeBlocks(const Nest& nest, int axis) {
  if (!nest.of_block || axis == nest.schedule.vector_axis) return false;
  const Index block = FloorDiv(nest.stage.axes[axis], TileSize(nest.schedule, axis));
  return std::ranges::count(Reads(*nest.of_block)[0]->indices, block) > 0;
}

void SetRegion(Nest& nest, LoopSet packed_loops, Box& box) {
  int64_t room = 1 << 22;  // Elements.
  for (int axis = 0; axis < std::ssize(box); ++axis) {
    const Extent& extent = nest.stage.tensor.shape[axis];
    const int64_t size = TileSize(nest.schedule, axis);
    auto& [lowest, highest] = box[axis];
    if (VarsOf({lowest}).empty()) lowest = Max(lowest, 0);
    if (VarsOf({highest}).empty()) highest = Min(highest, extent - 1);
    if (Contains(packed_loops, axis)) lowest = FloorDiv(lowest, size) * size;
    Span span{Max(lowest, 0), Min(highest + 1, extent),
              Capacity(highest + 1 - lowest, extent, room)};
    room /= std::max<int64_t>(span.capacity.AsConstant().value_or(1), 1);
    ChooseTileSizes(span, nest.schedule, axis);
    // Tiles at the borders would each need code of their own. Sliding them inwards costs less.
    if (span.sizes.size() > 2 && LanesAlong(nest.schedule, axis) == 1 &&
        !Contains(packed_loops, axis) && extent.is_constant() && span.capacity.is_constant()) {
      lowest = Min(span.begin, extent - span.capacity);
      highest = lowest + span.capacity - 1;
      span = {lowest, highest + 1, span.capacity};
      ChooseTileSizes(span, nest.schedule, axis);
    }
    if (span.sizes.size() > 2 && HasWholeBlocks(nest, axis) &&
        KnownDivisor(span.begin) % size == 0) {
      span.sizes = {size};
      span.overhangs = true;
    }
    nest.region.push_back(std::move(span));
  }
}

void ShareRegion(const Nest& nest, Nest& fallback) {
  for (int axis = 0; axis < std::ssize(nest.region); ++axis) {
    const Span& span = nest.region[axis];
    ChooseTileSizes(fallback.region.emplace_back(span.begin, span.end, span.capacity),
                    fallback.schedule, axis);
  }
}

void CutRegion(Nest& nest, int axis) {
  const Span& whole = nest.region[axis];
  for (const auto& [begin, end, value] : Segments(nest.stage, axis)) {
    Span span{Max(whole.begin, begin), Min(whole.end, end), Min(whole.capacity, end - begin)};
    ChooseTileSizes(span, nest.schedule, axis);
    nest.cuts.push_back({std::move(span), value});
  }
}

}  // namespace

Pass InferRegions(std::vector<UnplacedNest> nests) {
  Pass pass;
  std::map<std::string, Box> needed;
  for (const UnplacedNest& each : nests) needed[each.nest.stage.tensor.name];
  const Nest& host = nests.back().nest;
  needed[host.stage.tensor.name] = CutIntoTiles(host, pass.tiles);
  for (auto& [nest, packed_loops] : std::views::reverse(nests)) {
    Box& box = needed[nest.stage.tensor.name];
    // Inlining may have shown that no read of it is ever reached.
    if (box.size() < nest.stage.axes.size()) continue;
    SetRegion(nest, packed_loops, box);
    if (nest.cut_axis) CutRegion(nest, *nest.cut_axis);
    if (nest.fallback) ShareRegion(nest, *nest.fallback);
    AddReads(nest, box, needed);
    pass.nests.push_back(std::move(nest));
  }
  std::ranges::reverse(pass.nests);
  return pass;
}

}  // namespace whet
