#include "compiler/backends/device/epilogue.h"

#include <utility>

#include "compiler/backends/device/generated.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet::device {

std::optional<DeviceProgram> CallAlone(std::optional<LibraryCall> call) {
  if (!call) return std::nullopt;
  return DeviceProgram{{DeviceProgram::Call{*std::move(call)}}};
}

Stage HeadOf(const Program& workload, const Stage& stage, const Expr& head) {
  if (head->type == stage.tensor.type) return {stage.tensor, stage.axes, head};
  return {{UnusedName(workload, "head"), head->type, stage.tensor.shape}, stage.axes, head};
}

std::optional<DeviceProgram> WithEpilogue(const Program& workload, const Stage& stage,
                                          const Expr& head, DeviceProgram::Call call) {
  DeviceProgram program{{std::move(call)}};
  if (head.get() == stage.body.get()) return program;
  const Expr stored =
      Read(HeadOf(workload, stage, head).tensor, {stage.axes.begin(), stage.axes.end()});
  const Stage rest{stage.tensor, stage.axes, ReplaceNode(stage.body, head, stored)};
  const auto reduces = [](const Expr& node) { return IsReduction(node->op); };
  if (AnyNode(rest.body, reduces) || !CanGenerate({.stages = {rest}})) return std::nullopt;
  program.launches.emplace_back(PlainKernel(rest));
  return program;
}

std::optional<DeviceProgram> ReductionAndEpilogue(
    const Program& workload, absl::FunctionRef<std::optional<LibraryCall>(const Program&)> match) {
  if (workload.stages.size() != 1) return std::nullopt;
  const Stage& stage = workload.stages[0];
  const std::optional<Expr> reduction = MainReduction(stage.body);
  if (!reduction) return std::nullopt;
  const Stage head = HeadOf(workload, stage, *reduction);
  std::optional<LibraryCall> call = match({workload.operands, {head}, {head.tensor.name}});
  if (!call) return std::nullopt;
  return WithEpilogue(workload, stage, *reduction, {*std::move(call)});
}

Extent FieldOf(const LibraryCall& call, const int64_t& field) {
  const auto found = call.symbolic.find(&field - reinterpret_cast<const int64_t*>(&call.operation));
  return found == call.symbolic.end() ? Extent(field) : found->second;
}

}  // namespace whet::device
