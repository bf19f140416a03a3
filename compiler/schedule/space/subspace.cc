#include "compiler/schedule/space/subspace.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "compiler/schedule/cost/attention_model.h"
#include "compiler/schedule/implementations/streamed_attention.h"
#include "compiler/schedule/legality.h"
#include "compiler/schedule/lowering/guard_nests.h"
#include "compiler/schedule/packing.h"
#include "compiler/schedule/space/bounded_tiles.h"
#include "proto/status.h"

namespace whet {
namespace {

// Lengthens the cache tiles to multiples of StageRules::periods.
void RoundTilesToPeriods(const std::vector<int>& periods, StageSchedule& stage) {
  for (int axis = 0; axis < std::ssize(periods); ++axis) {
    const int64_t period = periods[axis];
    const auto unit = static_cast<int>(period / std::gcd(period, TileSize(stage, axis)));
    stage.tile[axis] = (stage.tile[axis] + unit - 1) / unit * unit;
  }
}

}  // namespace

Subspace::Subspace(const Implementation& implementation, Rewritten rewritten, Sizes sizes,
                   Target target)
    : implementation_(implementation),
      rewritten_(std::move(rewritten)),
      graph_(rewritten_.program, rewritten_.bonds),
      sizes_(std::move(sizes)),
      target_(std::move(target)) {}

const Subspace::View& Subspace::ViewOf(const Schedule& schedule) const {
  std::vector<bool> inlined;
  inlined.reserve(schedule.stages.size());
  for (const StageSchedule& stage : schedule.stages)
    inlined.push_back(stage.placement == Placement::kInline);
  const absl::MutexLock lock(&mutex_);
  const auto [entry, is_new] = views_.try_emplace(inlined);
  if (is_new) {
    const Program program = InlinePlaced(rewritten_.program, schedule.stages);
    for (int stage = 0; stage < std::ssize(program.stages); ++stage) {
      const StageRules rules = rewritten_.RulesOf(program.stages[stage]);
      entry->second.profiles.push_back(ProfileStage(program, stage, rules, sizes_, target_));
    }
  }
  return entry->second;
}

const std::vector<StageProfile>& Subspace::Profiles(const Schedule& schedule) const {
  return ViewOf(schedule).profiles;
}

const std::vector<StageChoices>& Subspace::ChoicesOf(const Schedule& schedule) const {
  const View& view = ViewOf(schedule);
  std::call_once(view.choices_made, [&] {
    for (size_t stage = 0; stage < view.profiles.size(); ++stage) {
      view.choices.emplace_back(view.profiles[stage], target_,
                                rewritten_.RulesOf(rewritten_.program.stages[stage]).pinned);
    }
  });
  return view.choices;
}

absl::Status Subspace::Check(const Schedule& schedule) const {
  if (schedule.stages.size() != rewritten_.program.stages.size()) {
    return BadInput("the schedule has ", schedule.stages.size(), " stages, and the workload ",
                    rewritten_.program.stages.size());
  }
  WHET_RETURN_IF_ERROR(graph_.Hosts(schedule.stages).status());
  WHET_RETURN_IF_ERROR(CheckGuards(rewritten_, schedule.stages));
  const std::vector<StageProfile>& profiles = Profiles(schedule);
  for (size_t stage = 0; stage < profiles.size(); ++stage) {
    if (schedule.stages[stage].placement == Placement::kInline) continue;
    WHET_RETURN_IF_ERROR(CheckStage(profiles[stage].contraction, schedule.stages[stage]));
    const Attention* attention = profiles[stage].attention.get();
    if (attention != nullptr && !TilingOf(*attention, schedule.stages[stage])) {
      return BadInput("the schedule is not one for streamed attention");
    }
  }
  return absl::OkStatus();
}

std::vector<StageCost> Subspace::Costs(const Schedule& schedule) const {
  return EstimateStages(Profiles(schedule), schedule.stages, *graph_.Hosts(schedule.stages),
                        target_);
}

double Subspace::Cycles(const Schedule& schedule) const {
  constexpr double kCallCycles = 100;
  // A guard's tests read what its first stage reads, and are repeated wherever that stage is.
  // Where that stage has to gather its vectors, they do not.
  constexpr double kGuardShare = 0.6;
  constexpr double kGuardShareOfGathers = 0.1;
  const std::vector<StageCost> costs = Costs(schedule);
  double cycles = kCallCycles;
  for (const StageCost& cost : costs) cycles += cost.cycles;
  for (const Guard& guard : rewritten_.guards) {
    const int first = PositionOf(rewritten_.program, guard.first);
    const bool gathers = Profiles(schedule)[first].accesses.front().strides.back() > 1;
    cycles += (gathers ? kGuardShareOfGathers : kGuardShare) * costs[first].cycles;
  }
  return cycles;
}

std::string Subspace::WeightLayout(const Schedule& schedule) const {
  std::vector<std::string> parts;
  if (!rewritten_.derived.empty()) parts.emplace_back(implementation_.name);
  const std::vector<StageProfile>& profiles = Profiles(schedule);
  for (size_t i = 0; i < profiles.size(); ++i) {
    const Contraction& contraction = profiles[i].contraction;
    const StageSchedule& stage = schedule.stages[i];
    for (const Packable& operand : contraction.packable) {
      if (!operand.constant || !contraction.IsPacked(operand, stage)) continue;
      parts.push_back(LayoutText(contraction, LayoutFor(contraction, operand, stage, target_)));
    }
  }
  return parts.empty() ? "plain" : absl::StrJoin(parts, " ");
}

bool Subspace::Canonicalize(Schedule& schedule) const {
  const absl::StatusOr<std::vector<int>> hosts = graph_.Hosts(schedule.stages);
  if (!hosts.ok()) return false;
  const std::vector<StageChoices>& choices = ChoicesOf(schedule);
  const auto round_tiles = [&] {
    for (const auto& [name, rules] : rewritten_.rules) {
      if (rules.periods.empty()) continue;
      const int host = PositionOf(rewritten_.program, name);
      if (std::ranges::count(*hosts, host) > 1) {
        RoundTilesToPeriods(rules.periods, schedule.stages[host]);
      }
    }
  };
  round_tiles();
  for (size_t i = 0; i < choices.size(); ++i) {
    StageSchedule& stage = schedule.stages[i];
    if (stage.placement == Placement::kInline) {
      stage = {Placement::kInline};
    } else {
      choices[i].Canonicalize(stage);
    }
  }
  if (!sizes_.empty()) BoundSymbolicTiles(Profiles(schedule), *hosts, schedule.stages);
  round_tiles();
  return Check(schedule).ok();
}

std::vector<Subspace::Choice> Subspace::Choices(const Schedule& schedule) const {
  std::vector<Choice> choices;
  const std::vector<StageChoices>& stages = ChoicesOf(schedule);
  for (int stage = static_cast<int>(stages.size()) - 1; stage >= 0; --stage) {
    const bool inlined = schedule.stages[stage].placement == Placement::kInline;
    for (int number = 0; !inlined && number < stages[stage].count(); ++number) {
      choices.push_back({stage, number});
    }
    if (!graph_.is_output[stage]) choices.push_back({stage, -1});
  }
  return choices;
}

std::vector<StageSchedule> Subspace::Placements(const Schedule& schedule, int stage) const {
  const StageChoices& choices = ChoicesOf(schedule)[stage];
  const StageSchedule& current = schedule.stages[stage];
  StageSchedule moved = current.placement == Placement::kInline ? choices.Initial() : current;
  moved.placement = Placement::kInside;
  std::vector<StageSchedule> placements = {moved};
  // A stage that is computed whole needs cache tiles to share among the threads.
  moved.placement = Placement::kOwn;
  if (current.placement != Placement::kOwn) {
    placements.push_back(choices.SharedAmongThreads(moved));
  }
  if (!rewritten_.rules.contains(rewritten_.program.stages[stage].tensor.name)) {
    placements.push_back({Placement::kInline});
  }
  return placements;
}

std::vector<Schedule> Subspace::Alternatives(const Schedule& schedule, Choice choice,
                                             size_t most) const {
  const StageSchedule& current = schedule.stages[choice.stage];
  std::vector<StageSchedule> options;
  if (choice.number < 0) {
    options = Placements(schedule, choice.stage);
  } else if (current.placement != Placement::kInline) {
    options = ChoicesOf(schedule)[choice.stage].Alternatives(current, choice.number);
  }
  std::vector<Schedule> alternatives;
  for (StageSchedule& option : options) {
    if (alternatives.size() == most) break;
    Schedule other = schedule;
    other.stages[choice.stage] = std::move(option);
    if (Canonicalize(other) && other != schedule && std::ranges::count(alternatives, other) == 0) {
      alternatives.push_back(std::move(other));
    }
  }
  return alternatives;
}

Schedule Subspace::Start(const std::vector<StageSchedule>& placements,
                         bool weights_outermost) const {
  Schedule schedule{.implementation = implementation_.name, .stages = placements};
  const std::vector<StageChoices>& choices = ChoicesOf(schedule);
  for (size_t i = choices.size(); i-- > 0;) {
    StageSchedule& stage = schedule.stages[i] = choices[i].Initial();
    const Packable* panel = Profiles(schedule)[i].contraction.Panel(stage);
    if (panel != nullptr && weights_outermost) {
      std::ranges::stable_sort(stage.order, {}, [&](int axis) {
        return std::pair(!Contains(panel->loops, axis), axis == stage.vector_axis);
      });
      stage.prefetch = 1;
    }
    stage.placement = placements[i].placement;
    if (stage.placement == Placement::kOwn) stage = choices[i].SharedAmongThreads(stage);
  }
  WHET_CHECK(Canonicalize(schedule), schedule.ToString());
  return schedule;
}

// Descent does not find such tiles by itself: halving one that is far too large gains nothing.
std::optional<Schedule> Subspace::WithTilesInL2(Schedule schedule) const {
  // Nearer to L2 than this, descent's own tiles are faster than these, though estimated slower.
  constexpr int kFarTooLarge = 8;
  const auto overflows = [&](int times) {
    double bytes = 0;
    for (const StageCost& cost : Costs(schedule)) bytes += cost.tile_bytes;
    return bytes > static_cast<double>(times * target_.l2_bytes);
  };
  const std::vector<int> hosts = *graph_.Hosts(schedule.stages);
  const int host = hosts.back();
  if (hosts.size() == 1 || hosts.front() != host || !overflows(kFarTooLarge)) return std::nullopt;
  const StageProfile& profile = Profiles(schedule)[host];
  while (overflows(1)) {
    std::vector<Schedule> halved;
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      const StageSchedule& stage = schedule.stages[host];
      const double whole = profile.extents[axis] / static_cast<double>(TileSize(stage, axis));
      const int tiles =
          stage.tile[axis] > 0 ? stage.tile[axis] : static_cast<int>(std::ceil(whole));
      if (tiles > 1) halved.emplace_back(schedule).stages[host].tile[axis] = (tiles + 1) / 2;
    }
    if (halved.empty()) return std::nullopt;
    schedule = std::ranges::min(halved, {}, [&](const Schedule& each) { return Cycles(each); });
  }
  return Canonicalize(schedule) ? std::optional(schedule) : std::nullopt;
}

Schedule Subspace::Descend(Schedule schedule, Layout layout) const {
  constexpr int kMostRounds = 4;
  // Few register tiles have any one layout.
  const size_t most_alternatives = layout == Layout::kKept ? 48 : 16;
  const std::string weight_layout = WeightLayout(schedule);
  double best = Cycles(schedule);
  for (int round = 0; round < kMostRounds; ++round) {
    const double before = best;
    for (const Choice choice : Choices(schedule)) {
      for (Schedule& other : Alternatives(schedule, choice, most_alternatives)) {
        const double cycles = Cycles(other);
        if (cycles >= best * (1 - 1e-4)) continue;
        if (layout == Layout::kKept && WeightLayout(other) != weight_layout) continue;
        best = cycles;
        schedule = std::move(other);
      }
    }
    if (best > before * 0.998) break;
  }
  return schedule;
}

const Schedule& Subspace::Default() const {
  std::call_once(default_made_, [&] {
    std::vector<Schedule> starts;
    const std::vector<StageSchedule> apart(rewritten_.program.stages.size());
    for (const std::vector<StageSchedule>& placements : {graph_.Fused(), apart}) {
      if (!graph_.Hosts(placements).ok()) continue;
      for (const bool weights_outermost : {true, false}) {
        const Schedule start = Start(placements, weights_outermost);
        if (std::ranges::count(starts, start) == 0) starts.push_back(start);
      }
    }
    if (std::optional<Schedule> small = WithTilesInL2(starts[0])) starts.push_back(*small);
    for (Schedule& start : starts) start = Descend(start, Layout::kFree);
    default_ = std::ranges::min(starts, {}, [&](const Schedule& each) { return Cycles(each); });
    default_cycles_ = Cycles(default_);
  });
  return default_;
}

double Subspace::DefaultCycles() const {
  Default();
  return default_cycles_;
}

int64_t Subspace::DerivedBytes() const {
  int64_t bytes = 0;
  for (const auto& [name, prepack] : rewritten_.derived) {
    const Tensor& tensor = prepack.stages.back().tensor;
    bytes += ElementCount(tensor.shape).constant_term() * ByteSize(tensor.type);
  }
  return bytes;
}

double Subspace::LeastCycles() const {
  const Schedule apart{.stages = std::vector<StageSchedule>(rewritten_.program.stages.size())};
  double cycles = 0;
  for (const StageProfile& profile : Profiles(apart)) {
    cycles +=
        profile.attention ? AttentionPeakCycles(profile, target_) : PeakCycles(profile, target_);
  }
  return cycles / target_.threads;
}

std::optional<Schedule> Subspace::Adapt(const Schedule& foreign) const {
  if (foreign.stages.size() != rewritten_.program.stages.size() ||
      !graph_.Hosts(foreign.stages).ok()) {
    return std::nullopt;
  }
  Schedule schedule = foreign;
  const std::vector<StageChoices>& choices = ChoicesOf(foreign);
  for (size_t i = 0; i < choices.size(); ++i) {
    const StageSchedule& stage = foreign.stages[i];
    if (stage.placement == Placement::kInline) continue;
    const StageSchedule& usual = Default().stages[i];
    schedule.stages[i] = choices[i].Adapt(
        stage, usual.placement == Placement::kInline ? choices[i].Initial() : usual);
    schedule.stages[i].placement = stage.placement;
    // The blocks of a transform depend on the size of the image.
    const std::vector<int> pinned = rewritten_.RulesOf(rewritten_.program.stages[i]).pinned;
    for (size_t axis = 0; axis < pinned.size(); ++axis) {
      if (pinned[axis] > 0) schedule.stages[i].registers[axis] = pinned[axis];
    }
  }
  return Canonicalize(schedule) ? std::optional(schedule) : std::nullopt;
}

}  // namespace whet
