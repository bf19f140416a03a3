// What a whole model means: its program, driven by its flow.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"

namespace whet {

// Returns the outputs in order. `given` has the inputs, and any weights that the model lacks. Fails
// wherever a compiled model would fail the run, with `most_turns` as its limit on turns.
absl::StatusOr<std::vector<Array>> EvaluateModel(const Model& model, const Arrays& given,
                                                 int64_t most_turns = 100'000);

}  // namespace whet
