#include "tuner/outline.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLongestName = 4096;
constexpr int64_t kLargestSize = int64_t{1} << 40;
constexpr int kMostTypicalSizes = 64;
constexpr size_t kMostPoints = 20'000;

absl::Status CheckLimits(const v1::JobSpec& spec) {
  if (spec.key_version() != kKeyVersion) {
    return absl::FailedPreconditionError(Cat("the daemon makes keys of version ", kKeyVersion,
                                             " and the client of version ", spec.key_version(),
                                             ": use the same Whet for both"));
  }
  if (spec.time_limit_ms() < 0 || spec.trial_limit() < 0 ||
      (spec.time_limit_ms() == 0 && spec.trial_limit() == 0)) {
    return BadInput("a job needs a limit on its time or its trials");
  }
  if (spec.name().size() > kLongestName) return BadInput("the job's name is too long");
  return absl::OkStatus();
}

absl::StatusOr<Dimensions> ReadDimensions(const v1::JobSpec& spec, const Program& graph) {
  Dimensions dimensions;
  for (const std::string& symbol : Symbols(graph)) {
    const auto given = spec.dimensions().find(symbol);
    if (given == spec.dimensions().end()) return BadInput("dimension ", symbol, " has no range");
    const v1::Dimension& dimension = given->second;
    const Range range = {dimension.lowest(), dimension.highest()};
    const std::vector<int64_t> typical(dimension.typical().begin(), dimension.typical().end());
    if (range.lowest < 0 || range.lowest > range.highest || range.highest > kLargestSize) {
      return BadInput("the range of dimension ", symbol, " is not valid");
    }
    if (typical.size() > kMostTypicalSizes || !std::ranges::is_sorted(typical) ||
        (!typical.empty() && (typical.front() < range.lowest || typical.back() > range.highest))) {
      return BadInput("dimension ", symbol, " may have up to ", kMostTypicalSizes,
                      " typical sizes, rising and inside its range");
    }
    dimensions[symbol] = {range, typical};
  }
  return dimensions;
}

int64_t WeightBytes(const std::vector<Workload>& workloads,
                    const std::vector<TuningPoint>& points) {
  double bytes = 0;
  for (const TuningPoint& point : points) {
    for (const Operand& operand : workloads[point.workload].program.operands) {
      if (!operand.constant) continue;
      bytes += point.weight * ByteSize(operand.tensor.type) *
               static_cast<double>(ElementCount(operand.tensor.shape).Evaluate(point.sizes));
    }
  }
  return static_cast<int64_t>(std::min(bytes, 1e18));
}

}  // namespace

std::vector<PointKey> JobOutline::Keys() const {
  std::vector<PointKey> keys;
  keys.reserve(points.size());
  for (const TuningPoint& point : points) {
    keys.push_back({.key_version = kKeyVersion,
                    .key = workloads[point.workload].key,
                    .family = workloads[point.workload].family,
                    .sizes = point.sizes,
                    .target = target.ToString(),
                    .generator_version = kGeneratorVersion});
  }
  return keys;
}

v1::LookupRequest JobOutline::SimilarRecords() const {
  v1::LookupRequest request;
  request.set_key_version(kKeyVersion);
  request.set_target(target.ToString());
  for (const Workload& workload : workloads) {
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(workload.key);
    query->set_family(workload.family);
  }
  return request;
}

absl::StatusOr<JobOutline> OutlineJob(const v1::JobSpec& spec) {
  WHET_RETURN_IF_ERROR(CheckLimits(spec));
  JobOutline outline;
  if (spec.target() == "host") return BadInput("a job must spell out its target, not say 'host'");
  WHET_ASSIGN_OR_RETURN(outline.target, ParseTarget(spec.target()));
  const absl::StatusOr<Program> graph = ParseProgram(spec.graph());
  WHET_RETURN_IF_ERROR(Annotate(graph.status(), "the job's graph"));
  WHET_ASSIGN_OR_RETURN(const Dimensions dimensions, ReadDimensions(spec, *graph));
  SymbolRanges ranges;
  for (const auto& [name, dimension] : dimensions) ranges[name] = dimension.range;
  WHET_RETURN_IF_ERROR(Annotate(Verify(*graph, ranges), "the job's graph"));

  WHET_ASSIGN_OR_RETURN(Partition partition, PartitionGraph(*graph, dimensions));
  outline.points = TuningPoints(partition, dimensions);
  if (outline.points.size() > kMostPoints) {
    return BadInput("the model has ", outline.points.size(),
                    " workloads and sizes to tune, and the limit is ", kMostPoints);
  }
  outline.workloads = std::move(partition.workloads);
  outline.weight_bytes = WeightBytes(outline.workloads, outline.points);
  return outline;
}

}  // namespace whet
