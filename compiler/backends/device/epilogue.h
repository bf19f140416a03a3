// Leaves to a generated kernel what a library does not compute of a stage.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "compiler/backends/device/device_program.h"

namespace whet::device {

// Nothing if there is no call.
std::optional<DeviceProgram> CallAlone(std::optional<LibraryCall> call);

// A stage that stores the node `head` of `stage`. If it can, it does so in the stage's own tensor.
Stage HeadOf(const Program& workload, const Stage& stage, const Expr& head);

// `call` computes HeadOf the same arguments. Nothing if no kernel can do the rest.
std::optional<DeviceProgram> WithEpilogue(const Program& workload, const Stage& stage,
                                          const Expr& head, DeviceProgram::Call call);

// For a workload of one stage, whose bare reduction `match` accepts.
std::optional<DeviceProgram> ReductionAndEpilogue(
    const Program& workload, absl::FunctionRef<std::optional<LibraryCall>(const Program&)> match);

// The value of one of the fields of the call's operation, in the workload's symbols.
Extent FieldOf(const LibraryCall& call, const int64_t& field);

}  // namespace whet::device
