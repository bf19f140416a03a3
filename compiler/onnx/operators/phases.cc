#include "compiler/onnx/operators/phases.h"

#include <algorithm>
#include <numeric>

#include "proto/status.h"

namespace whet::importer {
namespace {

constexpr int64_t kMostPhases = 1 << 16;  // Along one axis, that meet a tap.
constexpr size_t kMostGroups = 512;

// Neighbouring phases along one axis that read the same inputs.
struct PhaseRun {
  int64_t first_tap;
  int64_t count;
  int64_t back;  // How far the first tap's input lies before the output's own.
  Extent taps;
};

// Tap t belongs to the phase (t * dilation) % stride, so the phases repeat every `tap_step` taps.
absl::StatusOr<std::vector<PhaseRun>> RunsOfPhases(const Extent& kernel, int64_t stride,
                                                   int64_t dilation, int64_t tap_step) {
  const int64_t phases = std::min(kernel.AsConstant().value_or(tap_step), tap_step);
  if (phases > kMostPhases) return BadInput("the kernel and the stride are over ", kMostPhases);
  std::vector<PhaseRun> runs;
  for (int64_t tap = 0; tap < phases; ++tap) {
    const Extent taps = CeilDiv(kernel - tap, tap_step);
    if (dilation == 1 && !runs.empty() && runs.back().taps == taps) {
      ++runs.back().count;
    } else {
      runs.push_back({tap, 1, FloorDiv(Index(tap) * dilation, stride).constant_term(), taps});
    }
  }
  return runs;
}

}  // namespace

absl::StatusOr<std::vector<Phases>> GroupPhases(const Window& transposed) {
  std::vector<Phases> groups(1);
  for (int axis = 0; axis < std::ssize(transposed.kernel); ++axis) {
    const int64_t stride = transposed.strides[axis].constant_term();
    const int64_t dilation = transposed.dilations[axis].constant_term();
    const int64_t shared = std::gcd(stride, dilation);
    WHET_ASSIGN_OR_RETURN(const std::vector<PhaseRun> runs,
                          RunsOfPhases(transposed.kernel[axis], stride, dilation, stride / shared));
    if (groups.size() * runs.size() > kMostGroups) {
      return BadInput("these strides and dilations make over ", kMostGroups, " convolutions");
    }
    const Index first = FloorDiv(transposed.before[axis], stride);
    const Index last = FloorDiv(transposed.before[axis] + transposed.output[axis] - 1, stride);
    std::vector<Phases> longer;
    for (const Phases& group : groups) {
      for (const PhaseRun& run : runs) {
        Phases& next = longer.emplace_back(group);
        next.first.push_back(FloorMod(Index(run.first_tap) * dilation, stride));
        next.count.emplace_back(run.count);
        next.first_tap.emplace_back(run.first_tap);
        next.tap_step.emplace_back(stride / shared);
        Window& window = next.window;
        window.kernel.push_back(run.taps);
        window.strides.emplace_back(1);
        window.dilations.emplace_back(dilation / shared);
        window.before.push_back(window.Span(axis) - 1 + run.back - first);
        window.output.push_back(last - first + 1);
      }
    }
    groups = std::move(longer);
  }
  return groups;
}

}  // namespace whet::importer
