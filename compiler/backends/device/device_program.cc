#include "compiler/backends/device/device_program.h"

#include <algorithm>
#include <array>
#include <optional>

#include "compiler/backends/device/generated.h"
#include "compiler/backends/device/patterns.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/implementations/implementation.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kAlgorithmChoice[] = "algorithm";

DeviceProgram::Call& CallOf(DeviceProgram& program) {
  return std::get<DeviceProgram::Call>(program.launches[0]);
}

template <auto kMatch, bool kConstantWeights>
std::optional<DeviceProgram> MatchWithWeights(const Program& workload) {
  std::optional<DeviceProgram> program = kMatch(workload);
  const bool suits =
      program && CallOf(*program).call.operation.constant_weights == kConstantWeights;
  return suits ? program : std::nullopt;
}

struct DevicePattern {
  const char* backend;
  const char* implementation;
  std::optional<DeviceProgram> (*match)(const Program& workload);
  int algorithms = 1;
};

constexpr std::array<DevicePattern, 7> kDevicePatterns = {{
    {kCublasBackend, "dense", MatchWithWeights<device::MatchProduct, true>, 4},
    {kCublasBackend, "matmul", MatchWithWeights<device::MatchProduct, false>, 4},
    {kCudnnBackend, "conv", device::MatchConvolution, 3},
    {kCudnnBackend, "max_pool", device::MatchMaxPool},
    {kCudnnBackend, "average_pool", device::MatchAveragePool},
    {kCudnnBackend, "softmax", device::MatchSoftmax},
    {kCudnnBackend, "normalize", device::MatchNormalization},
}};

// Whether it only moves the elements of one input.
bool IsRearrangement(const Program& workload) {
  return workload.operands.size() == 1 && !workload.operands[0].constant &&
         workload.stages.size() == 1 && workload.stages[0].body->op == Op::kRead;
}

// Whatever rearranging there is to do is done on the device.
DeviceProgram LowerCopy(const Program& workload, bool upload) {
  const Stage& stage = workload.stages[0];
  const Tensor& source = workload.operands[0].tensor;
  const std::vector<Index> position(stage.axes.begin(), stage.axes.end());
  if (ElementCount(source.shape) == ElementCount(stage.tensor.shape) &&
      Flatten(stage.body->indices, source.shape) == Flatten(position, stage.tensor.shape)) {
    return {{DeviceProgram::Copy{stage.tensor, source}}};
  }
  Tensor staged = upload ? source : stage.tensor;
  staged.name = UnusedName(workload, "staged");
  if (upload) {
    return {{DeviceProgram::Copy{staged, source},
             device::PlainKernel({stage.tensor, stage.axes, Read(staged, stage.body->indices)})}};
  }
  return {{device::PlainKernel({staged, stage.axes, stage.body}),
           DeviceProgram::Copy{stage.tensor, staged}}};
}

}  // namespace

std::vector<Schedule> DeviceSchedules(const Program& workload, std::string_view backend) {
  std::vector<Schedule> schedules;
  if (IsCopyBackend(backend) && IsRearrangement(workload)) {
    schedules.push_back({std::string(backend), "copy"});
  }
  if (backend == kCudaBackend && device::CanGenerate(workload)) {
    schedules = device::GeneratedSchedules(workload);
  }
  for (const DevicePattern& pattern : kDevicePatterns) {
    if (pattern.backend != backend || !pattern.match(workload)) continue;
    for (int algorithm = 0; algorithm < pattern.algorithms; ++algorithm) {
      schedules.push_back({pattern.backend, pattern.implementation});
      if (algorithm > 0) schedules.back().choices[kAlgorithmChoice] = algorithm;
    }
  }
  return schedules;
}

absl::StatusOr<DeviceProgram> LowerForDevice(const Program& workload, const Schedule& schedule) {
  if (std::ranges::count(DeviceSchedules(workload, schedule.backend), schedule) == 0) {
    return BadInput("'", schedule.ToString().substr(0, 200), "' cannot compute the workload");
  }
  if (IsCopyBackend(schedule.backend)) {
    return LowerCopy(workload, schedule.backend == kUploadBackend);
  }
  if (schedule.backend == kCudaBackend) return device::LowerGenerated(workload, schedule);
  const auto* pattern =
      std::ranges::find(kDevicePatterns, schedule.implementation, &DevicePattern::implementation);
  DeviceProgram program = *pattern->match(workload);
  if (!schedule.choices.empty()) CallOf(program).algorithm = schedule.choices.at(kAlgorithmChoice);
  return program;
}

}  // namespace whet
