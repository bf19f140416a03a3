#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/runtime/libraries/operation.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// A whole workload as one operation of a library (runtime/libraries/calls.h runs it).
struct LibraryCall {
  // As a kernel's: an operand or the output of the workload, or else the output of `prepack`, which
  // reads only the workload's constants.
  struct Argument {
    Tensor tensor;
    std::optional<Program> prepack;
  };

  // Makes a single product of 1 by 1 matrices, without operands.
  LibraryCall();

  // `field` is one of `operation`'s.
  void Set(int64_t& field, const Extent& value);
  // The operation at these sizes of the workload's symbols.
  WhetOperation At(const Sizes& sizes) const;

  WhetOperation operation{};
  // The fields that depend on symbols, by their position in the operation.
  std::map<int64_t, Extent> symbolic;
  // Those of WhetCall::arguments from the second on. The first is the call's slot.
  std::vector<Argument> arguments;
};

// Fails unless `schedule` is one of the workload's LibrarySchedules. Safe on any schedule.
absl::StatusOr<LibraryCall> MakeLibraryCall(const Program& workload, const Schedule& schedule);

}  // namespace whet
