#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "compiler/ir/array.h"
#include "measure/harness/callable.h"
#include "measure/rounds/model_steps.h"

namespace whet {

// A model in memory as a compiled one would be, ready to run. ModelLoader makes it.
struct LoadedModel {
  struct Step {
    BoundCall call;
    char* shared;
  };

  absl::Status RunStep(size_t step) { return steps[step].call.Run(&team, steps[step].shared); }
  // Calls `after` with the position of each step that has run.
  absl::Status Run(absl::FunctionRef<void(size_t)> after) {
    for (size_t step = 0; step < steps.size(); ++step) {
      if (absl::Status status = RunStep(step); !status.ok()) return status;
      after(step);
    }
    return absl::OkStatus();
  }

  const ModelSteps* source = nullptr;
  std::vector<Step> steps;
  WhetTeam team = {};
  // Where each tensor that steps write begins, and the memory that holds them.
  std::map<std::string, std::byte*> places;
  std::shared_ptr<std::byte> arena;
  Arrays outputs;  // Flat.

  int64_t weight_bytes = 0;
  double first_run_us = 0;
};

// The elements at `data`, which the result does not keep alive.
inline Array ArrayAt(std::byte* data, Type type, std::vector<int64_t> shape) {
  return {type, std::move(shape), std::shared_ptr<std::byte>(std::shared_ptr<void>(), data)};
}

}  // namespace whet
