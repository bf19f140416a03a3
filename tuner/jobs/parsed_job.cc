#include "tuner/jobs/parsed_job.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/planning/turns.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/device.h"
#include "database/planning/size_mix.h"
#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLongestName = 4096;
constexpr int64_t kLargestSize = int64_t{1} << 40;
constexpr int kMostTypicalSizes = 64;
constexpr size_t kMostPoints = 100'000;

absl::Status CheckLimits(const v1::JobSpec& spec) {
  if (spec.key_version() < 1 || spec.key_version() > kKeyVersion) {
    return absl::FailedPreconditionError(
        Cat("the job has keys of version ", spec.key_version(), ", which this Whet does not know"));
  }
  if (spec.time_limit_ms() < 0 || spec.trial_limit() < 0 ||
      (spec.time_limit_ms() == 0 && spec.trial_limit() == 0)) {
    return BadInput("a job needs a limit on its time or its trials");
  }
  if (spec.spent_ms() < 0) return BadInput("a job cannot have spent less than no time");
  if (spec.name().size() > kLongestName) return BadInput("the job's name is too long");
  if (spec.model_key().size() > kLongestName ||
      !std::ranges::all_of(spec.model_key(), absl::ascii_isxdigit)) {
    return BadInput("the job's model key is not a digest");
  }
  WHET_RETURN_IF_ERROR(CheckMix(spec.seen()));
  return CheckMix(spec.mix());
}

absl::StatusOr<Dimensions> ReadDimensions(const v1::JobSpec& spec, const Program& graph) {
  Dimensions dimensions;
  for (const std::string& symbol : Symbols(graph)) {
    const auto given = spec.dimensions().find(symbol);
    if (given == spec.dimensions().end()) return BadInput("dimension ", symbol, " has no range");
    const v1::Dimension& dimension = given->second;
    const Range range = {dimension.lowest(), dimension.highest()};
    const std::vector<int64_t> typical(dimension.typical().begin(), dimension.typical().end());
    const int64_t most = range.highest == Range::kOpen ? kLargestSize : range.highest;
    if (range.lowest < 0 || range.lowest > most || most > kLargestSize || dimension.step() < 0) {
      return BadInput("the range of dimension ", symbol, " is not valid");
    }
    if (typical.size() > kMostTypicalSizes || !std::ranges::is_sorted(typical) ||
        (!typical.empty() && (typical.front() < range.lowest || typical.back() > most))) {
      return BadInput("dimension ", symbol, " may have up to ", kMostTypicalSizes,
                      " typical sizes, rising and inside its range");
    }
    dimensions[symbol] = {.range = range,
                          .typical = typical,
                          .step = std::max<int64_t>(dimension.step(), 1),
                          .capped = dimension.capped()};
  }
  return dimensions;
}

int64_t WeightBytes(const Alternatives& alternatives, const Cover& options) {
  double bytes = 0;
  for (const int option : options) {
    const Workload* workload = alternatives.WorkloadOf(option);
    if (workload == nullptr) continue;
    for (const Operand& operand : workload->program.operands) {
      if (!operand.constant) continue;
      bytes += ByteSize(operand.tensor.type) *
               static_cast<double>(ElementCount(operand.tensor.shape).AsConstant().value_or(0));
    }
  }
  return static_cast<int64_t>(std::min(bytes, 1e18));
}

// A job has no flow, so a loop's body is taken to be a run of steps with the same turns.
std::map<std::string, int64_t> TurnWeightBytes(const Alternatives& alternatives, Cover cover) {
  std::erase_if(cover, [&](int option) { return !alternatives.options[option].step; });
  const auto turns_of = [&](int option) {
    const std::optional<Step>& step = alternatives.options[option].step;
    return step ? step->turns : 1;
  };
  std::map<int, int64_t> by_group;
  for (auto first = cover.begin(); first != cover.end();) {
    const double turns = turns_of(*first);
    const auto end = std::find_if(first, cover.end(), [&](int i) { return turns_of(i) != turns; });
    const int64_t bytes = WeightBytes(alternatives, {first, end});
    for (; first != end; ++first) {
      if (turns > 1) by_group[alternatives.options[*first].group] = bytes;
    }
  }
  std::map<std::string, int64_t> by_key;
  for (int i = 0; i < std::ssize(alternatives.options); ++i) {
    const auto found = by_group.find(alternatives.options[i].group);
    const Workload* workload = alternatives.WorkloadOf(i);
    if (found != by_group.end() && workload != nullptr) by_key[workload->key] = found->second;
  }
  return by_key;
}

absl::StatusOr<Alternatives> ReadGraph(const v1::JobSpec& spec, const Scope& scope) {
  const absl::StatusOr<Program> graph = ParseProgram(spec.graph());
  WHET_RETURN_IF_ERROR(Annotate(graph.status(), "the job's graph"));
  WHET_ASSIGN_OR_RETURN(const Dimensions dimensions, ReadDimensions(spec, *graph));
  const std::vector<double> turns(spec.turns().begin(), spec.turns().end());
  const auto is_valid = [](double each) { return each >= 1 && each <= kMostTurns; };
  if ((!turns.empty() && turns.size() != graph->outputs.size()) ||
      !std::ranges::all_of(turns, is_valid)) {
    return BadInput("a job with turns needs a number from 1 to ", kMostTurns, " for each output");
  }
  absl::StatusOr<Alternatives> alternatives = FindAlternatives(*graph, dimensions, scope);
  WHET_RETURN_IF_ERROR(Annotate(alternatives.status(), "the job's graph"));
  WeighByTurns(turns, *alternatives);
  return alternatives;
}

absl::StatusOr<Alternatives> ReadRivalPoints(const v1::JobSpec& spec) {
  if (!spec.graph().empty()) return BadInput("a job has a graph or rival points, not both");
  if (spec.rival_points_size() > kMostPoints) return BadInput("the job has too many rival points");
  Alternatives alternatives;
  for (const v1::JobSpec::RivalPoint& point : spec.rival_points()) {
    WHET_ASSIGN_OR_RETURN(const Program program, ParseProgram(point.key()));
    const Sizes sizes(point.sizes().begin(), point.sizes().end());
    WHET_RETURN_IF_ERROR(VerifyWorkloadAt(program, sizes));
    alternatives.points.push_back({static_cast<int>(alternatives.workloads.size()), sizes});
    alternatives.workloads.push_back({program, point.key(), point.family(), LabelOf(program)});
  }
  return alternatives;
}

}  // namespace

PointKey ParsedJob::KeyOf(int point) const {
  const Workload& workload = alternatives.workloads[alternatives.points[point].workload];
  return {.key_version = alternatives.key_version,
          .key = workload.key,
          .family = workload.family,
          .sizes = alternatives.points[point].sizes,
          .target = TargetFor(workload.backend, target).ToString(),
          .generator_version = kGeneratorVersion,
          .label = workload.label};
}

// The plan's key covers the layouts and the implementations that the job may use.
std::string ParsedJob::Identity() const {
  if (only_times_rivals) return "";
  return Cat(request.plan_key(), " ", target.ToString(), " ", absl::StrJoin(scope.backends, ","));
}

absl::Status ParsedJob::SetMix(const v1::Mix& mix) {
  mix_tag = ApplyMix(mix, alternatives) ? mix.tag() : "";
  if (const size_t count = alternatives.points.size(); count > kMostPoints) {
    return BadInput("the model has ", count,
                    " workloads and sizes to choose from, and the limit is ", kMostPoints);
  }
  request = RequestFor(alternatives, target);
  return absl::OkStatus();
}

absl::StatusOr<ParsedJob> ParseJob(const v1::JobSpec& spec, const Alternatives* found) {
  WHET_RETURN_IF_ERROR(CheckLimits(spec));
  ParsedJob parsed;
  if (spec.target() == "host") return BadInput("a job must spell out its target, not say 'host'");
  WHET_ASSIGN_OR_RETURN(parsed.target, ParseTarget(spec.target()));
  WHET_ASSIGN_OR_RETURN(parsed.scope,
                        MakeScope({spec.backends().begin(), spec.backends().end()},
                                  {spec.layouts().begin(), spec.layouts().end()}, parsed.target));
  WHET_ASSIGN_OR_RETURN(parsed.scope.without,
                        ParseWithout({spec.without().begin(), spec.without().end()}));
  if (spec.rival_points_size() > 0) {
    parsed.only_times_rivals = true;
    WHET_ASSIGN_OR_RETURN(parsed.alternatives, ReadRivalPoints(spec));
    for (Workload& workload : parsed.alternatives.workloads) {
      if (!parsed.target.gpu.empty()) workload.backend = kCudaBackend;
    }
    parsed.alternatives.key_version = spec.key_version();
    parsed.request.set_key_version(spec.key_version());
    parsed.request.set_target(parsed.target.ToString());
    return parsed;
  }
  WHET_ASSIGN_OR_RETURN(parsed.alternatives,
                        found != nullptr ? *found : ReadGraph(spec, parsed.scope));
  parsed.alternatives.key_version = spec.key_version();
  parsed.mix_owner = {spec.model_key(), parsed.target.ToString()};
  WHET_RETURN_IF_ERROR(parsed.SetMix(spec.mix()));
  const Cover cover = DefaultCover(parsed.alternatives);
  parsed.weight_bytes = WeightBytes(parsed.alternatives, cover);
  parsed.turn_weight_bytes = TurnWeightBytes(parsed.alternatives, cover);
  return parsed;
}

}  // namespace whet
