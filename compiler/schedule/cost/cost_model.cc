#include "compiler/schedule/cost/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>

#include "compiler/schedule/cost/attention_model.h"
#include "compiler/schedule/remainders.h"

namespace whet {
namespace {

constexpr double kCacheTileCycles = 40;
constexpr double kBarrierCycles = 1500;
// How much of the last cache a core can count on, in multiples of its L2.
constexpr double kLastCacheShare = 16;
// At some lengths of a symbolic row, the rows of a column all fall into the same sets of a cache,
// and walking down it takes several times as long.
constexpr double kColumnWalkFactor = 1.15;
// What each further size of tile must gain, to be worth the time that it takes to compile.
constexpr double kShareForTileSize = 0.003;

// The share of a reuse that is lost when `bytes` are touched in between.
double MissRate(double bytes, double capacity) {
  return std::clamp((bytes / capacity - 0.5) / 0.7, 0.0, 1.0);
}

// The same for scratch in L2, which does not evict in the order of use. Some of a tile that is too
// large stays, the more the smaller it is.
double ScratchMissRate(double bytes, double capacity) {
  return std::clamp(1 - 0.7 * capacity / bytes, 0.0, MissRate(bytes, capacity));
}

// The elements that are touched along the last dimension. Loops that step over whole cache lines
// may leave holes, as those of a sum down the columns of a flattened matrix do.
double TouchedWidth(const Access& access, const PerLoop& cover) {
  const Access::Dimension& last = access.dimensions.back();
  const double line = static_cast<double>(kCacheLineBytes) / access.bytes;
  double run = last.spread + 1;
  double runs = 1;
  for (const auto& [loop, slope] : last.slopes) {
    if (slope > line) {
      runs *= cover[loop];
    } else {
      run += slope * (cover[loop] - 1);
    }
  }
  return std::min(last.Width(cover), runs * std::ceil(run / line) * line);
}

double Footprint(const Access& access, bool packed, const PerLoop& cover) {
  double bytes = access.bytes;
  if (packed) {
    for (int loop = 0; loop < std::ssize(cover); ++loop) {
      if (Contains(access.loops, loop)) bytes *= cover[loop];
    }
    return bytes;
  }
  bool unbroken = true;
  for (const Access::Dimension& dimension : std::views::reverse(access.dimensions)) {
    const bool is_last = &dimension == &access.dimensions.back();
    const double width = is_last ? TouchedWidth(access, cover) : dimension.Width(cover);
    bytes *= width;
    if (unbroken && width < dimension.extent) {
      bytes = std::ceil(bytes / kCacheLineBytes) * kCacheLineBytes;
      unbroken = false;
    }
  }
  return bytes;
}

// Whether the stage reads neighbouring pixels along two axes or more.
bool SlidesWindow(const StageProfile& profile) {
  const auto slides = [](const Access::Dimension& dimension) {
    return !dimension.slopes.empty() && (dimension.slopes.size() > 1 || dimension.spread > 0);
  };
  return std::ranges::any_of(profile.accesses, [&](const Access& access) {
    return std::ranges::count_if(access.dimensions, slides) > 1;
  });
}

// How much longer an image takes to fetch than one long run. The hardware runs ahead in a few rows
// at a time, and only after it has waited for the start of each. `tile` is what a register tile
// covers of each loop, and `region` what a cache tile does.
double SlownessOfImage(const Access& access, const PerLoop& tile, const PerLoop& region) {
  constexpr double kRowsFollowed = 9;
  constexpr double kPageBytes = 4096;
  double stride = access.bytes;
  double rows = 1;
  std::optional<double> run;
  for (const Access::Dimension& dimension : std::views::reverse(access.dimensions)) {
    if (4 * stride >= kPageBytes) rows *= dimension.Width(tile);
    const double width = dimension.Width(region);
    if (!run && width < dimension.extent) run = stride * width;
    stride *= dimension.extent;
  }
  const double starts = run ? std::min(kPageBytes / *run, 2.0) : 0;
  return std::clamp(rows / kRowsFollowed, 1.0, 2.0) + starts;
}

// Whether the loop over a symbolic axis has that of an earlier symbolic axis inside it.
bool WalksDownColumns(const StageProfile& profile, const StageSchedule& schedule,
                      const PerLoop& region) {
  int latest = -1;
  for (const int axis : schedule.order) {
    const bool turns = region[axis] > static_cast<double>(TileSize(schedule, axis));
    if (!turns || !profile.IsSymbolic(axis)) continue;
    if (axis < latest) return true;
    latest = axis;
  }
  return false;
}

// How many sizes of register tile the symbolic axes need between them.
double CountTileSizes(const StageProfile& stage, const StageSchedule& schedule) {
  double count = 1;
  for (int axis = 0; axis < stage.axis_count(); ++axis) {
    if (!stage.IsSymbolic(axis)) continue;
    const Remainders remainders =
        RemaindersOf(TileSize(schedule, axis), LanesAlong(schedule, axis), stage.divisors[axis]);
    count *= static_cast<double>(1 + remainders.sizes.size() + (remainders.masked ? 1 : 0));
  }
  return count;
}

// One access, over the loops walked so far.
struct Stream {
  const Access* access;
  bool packed;
  bool in_scratch;
  LoopSet tile_loops;             // The host's axes that move it.
  double footprint;               // Bytes.
  std::array<double, 2> traffic;  // Bytes into L1 and into L2.
  double slowness = 1;            // Of filling L2, over that of one long run of activations.
};

struct Member {
  int position;
  PerLoop region;                             // What one cache tile covers of each loop.
  absl::InlinedVector<LoopSet, 10> moved_by;  // By loop: the host's axes that move the region.
  absl::InlinedVector<Stream, 6> streams;
  double runs = 1;  // By the busiest thread.
};

// A stage that is placed on its own, with those inside it.
class PassModel {
 public:
  PassModel(const std::vector<StageProfile>& profiles, const std::vector<StageSchedule>& stages,
            const std::vector<int>& hosts, int host, const Target& target,
            std::vector<StageCost>& costs)
      : profiles_(profiles),
        stages_(stages),
        hosts_(hosts),
        host_(host),
        target_(target),
        core_(CoreOf(target)),
        capacities_{static_cast<double>(target.l1_bytes), static_cast<double>(target.l2_bytes)},
        costs_(costs) {}

  void Run() {
    CutIntoTiles();
    for (int position = host_ - 1; position >= 0; --position) {
      if (hosts_[position] == host_) AddProducer(position);
    }
    has_window_ = std::ranges::any_of(
        members_, [&](const Member& member) { return SlidesWindow(profiles_[member.position]); });
    for (Member& member : members_) WalkNest(member);
    PrefetchForLightStages();
    WalkTiles();
    for (const Member& member : members_) Total(member);
    if (target_.threads > 1 && tiles_ > 1) costs_[host_].cycles += kBarrierCycles;
  }

 private:
  void CutIntoTiles() {
    const StageProfile& profile = profiles_[host_];
    const StageSchedule& schedule = stages_[host_];
    Member& host = members_.emplace_back(Member{host_, profile.extents});
    host.moved_by.resize(profile.loop_count());
    trips_.assign(profile.axis_count(), 1);
    double whole_tiles = 1;
    bool count_varies = false;
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      const auto size = static_cast<double>(schedule.tile[axis] * TileSize(schedule, axis));
      if (size == 0 || size >= profile.extents[axis]) continue;
      host.region[axis] = size;
      host.moved_by[axis] = LoopSet{1} << axis;
      trips_[axis] = profile.extents[axis] / size;
      whole_tiles *= trips_[axis];
      tiles_ *= std::ceil(trips_[axis]);
      count_varies = count_varies || profile.IsSymbolic(axis);
    }
    const double threads = target_.threads;
    double busiest = std::ceil(tiles_ / threads);
    // Tiles that divide evenly at this size do not at the next.
    if (count_varies) busiest = std::max(busiest, whole_tiles / threads + 0.5);
    busiest = std::min(busiest, whole_tiles);
    imbalance_ = busiest * threads / whole_tiles;
    share_ = busiest / whole_tiles;
    // A thread takes a run of neighbouring tiles, so the outermost loops are the ones divided.
    double split = 1 / share_;
    for (const int axis : schedule.tile_order) {
      const double part = std::min(split, trips_[axis]);
      trips_[axis] /= part;
      split /= part;
    }
  }

  void AddProducer(int position) {
    const StageProfile& profile = profiles_[position];
    Member producer{position, profile.extents};
    producer.moved_by.resize(profile.loop_count());
    std::fill_n(producer.region.begin(), profile.axis_count(), 1);
    for (const Member& consumer : members_) {
      for (const Access& access : profiles_[consumer.position].accesses) {
        if (access.producer != position) continue;
        for (int axis = 0; axis < profile.axis_count(); ++axis) {
          const Access::Dimension& dimension = access.dimensions[axis];
          producer.region[axis] = std::max(producer.region[axis], dimension.Width(consumer.region));
          for (const auto& [loop, slope] : dimension.slopes) {
            producer.moved_by[axis] |= consumer.moved_by[loop];
          }
        }
      }
    }
    WidenToPanels(producer);
    members_.push_back(std::move(producer));
  }

  // A region starts where a panel of its packed operands does, and so overlaps the one before it
  // unless its width is a multiple of theirs. Its uneven tiles cost about as much again.
  void WidenToPanels(Member& producer) const {
    const StageProfile& profile = profiles_[producer.position];
    const StageSchedule& schedule = stages_[producer.position];
    LoopSet packed = 0;
    for (const Access& access : profile.accesses) {
      if (IsPacked(profile, access, schedule)) packed |= access.loops;
    }
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      if (!Contains(packed, axis) || producer.moved_by[axis] == 0) continue;
      double& width = producer.region[axis];
      const int64_t panel = TileSize(schedule, axis);
      const int64_t overlap = panel - std::gcd<int64_t>(panel, std::llround(width));
      width = std::min(width + static_cast<double>(overlap), profile.extents[axis]);
    }
  }

  // Accounts for the next loop outwards, of `trips` turns, with which the loops cover `cover`.
  void WalkLoop(Member& member, const PerLoop& cover, double trips) const {
    if (trips <= 1) return;
    double turn_bytes = 0;
    for (const Stream& stream : member.streams) turn_bytes += stream.footprint;
    for (Stream& stream : member.streams) {
      const double footprint = Footprint(*stream.access, stream.packed, cover);
      const double growth = std::min(footprint / stream.footprint, trips);
      for (int level = 0; level < 2; ++level) {
        stream.traffic[level] *= std::lerp(growth, trips, MissRate(turn_bytes, capacities_[level]));
      }
      stream.footprint = footprint;
    }
  }

  // Whether the tensor outgrows L2, in a pass that slides a window.
  bool IsLargeImage(const Access& access) const {
    double bytes = access.bytes;
    for (const Access::Dimension& dimension : access.dimensions) bytes *= dimension.extent;
    return has_window_ && bytes > capacities_[1];
  }

  // Whether one cache tile follows another down the image, and so continues none of its rows.
  bool TilesWalkDown() const {
    int latest = -1;
    for (const int axis : stages_[host_].tile_order) {
      if (trips_[axis] <= 1 || axis == stages_[host_].vector_axis) continue;
      if (axis < latest) return true;
      latest = axis;
    }
    return false;
  }

  // The heaviest of several stages prefetches for the others, if what they touch in a cache tile
  // fits L2 (codegen/tile/tile_prefetch.h).
  void PrefetchForLightStages() {
    const auto work = [&](const Member& member) {
      if (!profiles_[member.position].contraction.reduction) return 0.0;
      return std::accumulate(member.region.begin(), member.region.end(), 1.0, std::multiplies());
    };
    const Member& heaviest = *std::ranges::max_element(members_, {}, work);
    if (tiles_ == 1 || !has_window_ || work(heaviest) == 0) return;
    absl::InlinedVector<Stream*, 6> images;
    double bytes = 0;
    for (Member& member : members_) {
      for (Stream& stream : member.streams) {
        if (&member == &heaviest || stream.in_scratch || !IsLargeImage(*stream.access)) continue;
        bytes += images.emplace_back(&stream)->footprint;
      }
    }
    if (bytes > 0.75 * capacities_[1]) return;
    for (Stream* stream : images) stream->slowness = 0.25 * (1 + stream->slowness);
  }

  void WalkNest(Member& member) {
    const StageProfile& profile = profiles_[member.position];
    const StageSchedule& schedule = stages_[member.position];
    StageCost& cost = costs_[member.position];
    const double blocks =
        schedule.block > 0 ? std::ceil(InnerSteps(profile, schedule, target_) / schedule.block) : 1;
    PerLoop cover = profile.extents;
    if (blocks > 1) cover.back() = std::ceil(cover.back() / blocks);
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      cover[axis] = std::min(member.region[axis], static_cast<double>(TileSize(schedule, axis)));
    }
    for (const Access& access : profile.accesses) {
      const bool packed = IsPacked(profile, access, schedule);
      const int writer = access.store ? member.position : access.producer;
      const double bytes = Footprint(access, packed, cover);
      Stream stream{&access, packed, writer >= 0 && writer != host_ && hosts_[writer] == host_,
                    0,       bytes,  {bytes, bytes}};
      // Packed weights come in one long run, which nothing has written to.
      if (packed && access.constant) stream.slowness = 0.3;
      if (!packed && !stream.in_scratch && IsLargeImage(access)) {
        stream.slowness =
            SlownessOfImage(access, cover, member.region) + (TilesWalkDown() ? 0.5 : 0);
      }
      for (int loop = 0; loop < profile.loop_count(); ++loop) {
        if (Contains(access.loops, loop)) stream.tile_loops |= member.moved_by[loop];
      }
      member.streams.push_back(stream);
    }
    const Packable* panel = profile.contraction.Panel(schedule);
    double tiles = 1;
    for (const int axis : std::views::reverse(schedule.order)) {
      if (axis == schedule.vector_axis) {
        cost.panel_tiles = tiles;
        if (blocks > 1) cover.back() = profile.extents.back();
        WalkLoop(member, cover, blocks);
      }
      const double trips = member.region[axis] / cover[axis];
      cover[axis] = member.region[axis];
      WalkLoop(member, cover, trips);
      // A loop that moves to other weights ends the run of tiles that share a panel.
      const bool breaks_panel = panel != nullptr && Contains(panel->loops, axis) && trips > 1;
      tiles = breaks_panel ? 0 : tiles * std::ceil(trips);
    }
    for (const Stream& stream : member.streams) cost.tile_bytes += stream.footprint;
  }

  // What all the members touch, with each intermediate counted once.
  double PassBytes() const {
    double bytes = 0;
    for (const Member& member : members_) {
      for (const Stream& stream : member.streams) {
        if (!stream.in_scratch || stream.access->store) bytes += stream.footprint;
      }
    }
    return bytes;
  }

  void WalkTiles() {
    const double tile_bytes = PassBytes();
    for (Member& member : members_) {
      for (Stream& stream : member.streams) {
        for (int level = 0; level < 2 && stream.in_scratch; ++level) {
          const double lost =
              (level == 0 ? MissRate : ScratchMissRate)(tile_bytes, capacities_[level]);
          const double kept = stream.footprint * (1 - lost);
          stream.traffic[level] = std::max(0.0, stream.traffic[level] - kept);
        }
      }
    }
    const std::vector<int>& order = stages_[host_].tile_order;
    LoopSet walked = 0;
    for (const int axis : std::views::reverse(order)) {
      walked |= LoopSet{1} << axis;
      const double turn_bytes = PassBytes();
      for (Member& member : members_) {
        // A region that has not moved is not computed again.
        const auto moves = [&](LoopSet set) { return (set & walked) != 0; };
        if (std::ranges::any_of(member.moved_by, moves)) WalkTileLoop(member, axis, turn_bytes);
      }
    }
  }

  void WalkTileLoop(Member& member, int axis, double turn_bytes) const {
    const double trips = trips_[axis];
    // What a short tile at the end needs of an image is often computed as for a whole tile.
    const bool whole =
        has_window_ && member.position != host_ && !profiles_[host_].IsSymbolic(axis);
    member.runs *= whole ? std::lerp(trips, std::ceil(trips), 0.7) : trips;
    for (Stream& stream : member.streams) {
      const bool moves = stream.in_scratch || Contains(stream.tile_loops, axis);
      for (int level = 0; level < 2; ++level) {
        // A short tile at the end reads all of the weights too.
        const double lost = MissRate(turn_bytes, capacities_[level]);
        stream.traffic[level] *= moves ? trips : std::lerp(1, std::ceil(trips), lost);
      }
      if (moves && !stream.in_scratch) stream.footprint *= trips;
    }
  }

  // How often the thread packs the part of an operand that one cache tile reads.
  double PackingRuns(const Stream& stream) const {
    double runs = 1;
    bool moved = false;
    const std::vector<int>& order = stages_[host_].tile_order;
    for (const int axis : std::views::reverse(order)) {
      moved = moved || Contains(stream.tile_loops, axis);
      if (moved) runs *= trips_[axis];
    }
    return runs;
  }

  // For the scaled copy of a paired product's rows. They are read twice, with no work to hide that.
  double ScalingCycles(const Member& member, const Stream& rows) const {
    constexpr double kVectorCycles = 4.5;
    constexpr double kTransposingCycles = 0.2;  // For each element.
    constexpr double kRowCycles = 25;
    const StageProfile& profile = profiles_[member.position];
    const double bytes = Footprint(*rows.access, true, member.region);
    const double elements = bytes / rows.access->bytes;
    const double fetches = (rows.in_scratch ? 0 : 0.5) + MissRate(2 * bytes, capacities_[1]);
    return PackingRuns(rows) * (elements * (kVectorCycles / profile.lanes + kTransposingCycles +
                                            kRowCycles / profile.extents.back()) +
                                fetches * bytes / core_.shared_bandwidth);
  }

  // What fetching the next panel of weights during the work on this one achieves.
  struct Prefetching {
    double share = 0;  // Of the wait for the weights, that it hides.
    double gain = 1;   // In bytes a cycle from memory.
  };

  Prefetching PrefetchingOf(const Member& member) const {
    constexpr double kStreamBytes = 8192;
    const StageProfile& profile = profiles_[member.position];
    const StageSchedule& schedule = stages_[member.position];
    const double tiles = costs_[member.position].panel_tiles;
    const Packable* panel = profile.contraction.Panel(schedule);
    if (panel == nullptr || schedule.prefetch == 0 || tiles == 0) return {};
    const double step_bytes =
        4.0 * static_cast<double>(profile.contraction.TileElements(*panel, schedule));
    double turn_bytes = step_bytes * schedule.unroll;
    if (profile.TakesPairs(schedule)) turn_bytes *= kPairedGroup;
    for (int i = 1; i <= schedule.window; ++i) turn_bytes *= *(profile.extents.end() - i);
    // Fetching part of a panel is of little use, as it upsets the hardware's own prefetching.
    // Along a symbolic axis it must keep up at shorter lengths too, with fewer tiles to a panel.
    const double fewest = profile.HasSymbolicAxis() ? std::max(1.0, tiles / 3) : tiles;
    const double part = std::min(1.0, kCacheLineBytes * schedule.prefetch * fewest / turn_bytes);
    // With one tile to a panel, the prefetches are no more evenly spread than the reads.
    const double spread = tiles > 1 ? 1 - 0.3 / tiles : core_.gains_from_streams ? 0.2 : 0;
    Prefetching result{.share = part * part * spread};
    if (!core_.gains_from_streams) return result;

    double panel_bytes =
        step_bytes * (schedule.block > 0 ? schedule.block : InnerSteps(profile, schedule, target_));
    for (int loop = profile.axis_count(); loop + 1 < profile.loop_count(); ++loop) {
      panel_bytes *= profile.extents[loop];
    }
    const double streams = std::clamp<double>(panel_bytes / kStreamBytes, 1, schedule.prefetch);
    result.gain += 0.11 * std::log2(std::min(streams, 8.0)) * result.share;
    return result;
  }

  // What a stage with symbolic axes may cost beyond its time at these very sizes.
  double FactorForOtherSizes(const Member& member) const {
    const StageProfile& profile = profiles_[member.position];
    const StageSchedule& schedule = stages_[member.position];
    const auto has_symbolic_rows = [](const Stream& stream) {
      return !stream.in_scratch && !stream.access->constant;
    };
    const bool may_collide = std::ranges::any_of(member.streams, has_symbolic_rows) &&
                             WalksDownColumns(profile, schedule, member.region);
    return (may_collide ? kColumnWalkFactor : 1) +
           kShareForTileSize * (CountTileSizes(profile, schedule) - 1);
  }

  // Weights come from memory the first time. Large ones that have left L2 come no faster the next,
  // as the last cache is shared.
  double ColdWeightBytes(const Stream& weights) const {
    const double first = std::min(weights.footprint, weights.traffic[1]);
    return std::lerp(first, weights.traffic[1], MissRate(first, 2 * capacities_[1]));
  }

  void Total(const Member& member) {
    const StageProfile& profile = profiles_[member.position];
    const StageSchedule& schedule = stages_[member.position];
    StageCost& cost = costs_[member.position];
    const bool is_host = member.position == host_;
    cost.core = EstimateCore(profile, schedule, target_, is_host ? profile.extents : member.region);
    cost.core.cycles =
        cost.core.cycles * (is_host ? share_ : member.runs) + kCacheTileCycles * member.runs;
    const Prefetching prefetching = PrefetchingOf(member);
    double exchange_cycles = 0;
    for (const Stream& stream : member.streams) {
      const Access& access = *stream.access;
      if (stream.packed && !access.constant) {
        // A copy that outgrows L2 is fetched to be written, written back, and fetched again.
        const double bytes = Footprint(access, true, member.region);
        const double spilling = 3 * ScratchMissRate(bytes, capacities_[1]) / core_.shared_bandwidth;
        cost.core.cycles += bytes * PackingRuns(stream) *
                            (PackingCycles(access, schedule, target_) / access.bytes + spilling);
      }
      if (access.in_reduction && !access.constant && profile.TakesPairs(schedule)) {
        cost.core.cycles += ScalingCycles(member, stream);
      }
      // What an earlier pass wrote lies in the caches of whichever cores wrote it.
      if (access.producer >= 0 && !stream.in_scratch) {
        exchange_cycles +=
            stream.footprint * (1 - 1.0 / target_.threads) / core_.between_cores_bandwidth;
      }
      // A line that is written has to be fetched first, and written back later.
      const double weight = access.store ? 1.5 : 1;
      // An intermediate that outgrows the last cache comes back from memory.
      const bool intermediate =
          access.store ? member.position + 1 < std::ssize(stages_) : access.producer >= 0;
      const double spilled =
          intermediate ? MissRate(stream.footprint, kLastCacheShare * capacities_[1]) : 0;
      const double cold = access.constant ? ColdWeightBytes(stream) : spilled * stream.traffic[1];
      // L2 cannot serve L1 while it is being filled.
      cost.l1_cycles += weight * (stream.traffic[0] + stream.traffic[1]) / core_.l2_bandwidth;
      cost.l2_cycles +=
          stream.slowness * weight * (stream.traffic[1] - cold) / core_.shared_bandwidth;
      cost.cold_cycles += cold / (core_.memory_bandwidth * prefetching.gain);
    }
    cost.prefetched = prefetching.share;
    const double core = cost.core.cycles;
    // The shorter of working and fetching hides behind the longer, but only in part.
    const auto overlap = [](double a, double b, double exposed) {
      return std::max(a, b) + exposed * std::min(a, b);
    };
    // Pairs keep the load ports so busy that filling L1 holds them up.
    const double filling = profile.TakesPairs(schedule) ? 0.5 : 0.15;
    const double warm = overlap(overlap(core, cost.l1_cycles, filling), cost.l2_cycles, 0.25);
    cost.cycles =
        overlap(warm, cost.cold_cycles, std::lerp(0.7, 0.15, cost.prefetched)) + exchange_cycles;
    if (profile.HasSymbolicAxis()) cost.cycles *= FactorForOtherSizes(member);
    cost.cache_tiles = tiles_;
    cost.imbalance = imbalance_;
  }

  const std::vector<StageProfile>& profiles_;
  const std::vector<StageSchedule>& stages_;
  const std::vector<int>& hosts_;
  const int host_;
  const Target& target_;
  const Core& core_;
  const std::array<double, 2> capacities_;
  std::vector<StageCost>& costs_;
  std::vector<Member> members_;  // The host first, and each one after all its consumers.
  PerLoop trips_;                // Of the busiest thread's loop over cache tiles, by host axis.
  double tiles_ = 1;
  double share_ = 1;  // Of the work, that falls to the busiest thread.
  double imbalance_ = 1;
  bool has_window_ = false;  // Whether a member slides one.
};

}  // namespace

std::vector<StageCost> EstimateStages(const std::vector<StageProfile>& profiles,
                                      const std::vector<StageSchedule>& stages,
                                      const std::vector<int>& hosts, const Target& target) {
  std::vector<StageCost> costs(stages.size());
  for (int position = 0; position < std::ssize(stages); ++position) {
    if (profiles[position].attention) {
      costs[position] = EstimateAttention(profiles[position], stages[position], target);
    } else if (hosts[position] == position) {
      PassModel(profiles, stages, hosts, position, target, costs).Run();
    }
  }
  return costs;
}

}  // namespace whet
