// Inputs and weights for models whose real ones stay on the user's machine.
//
// No fixed scale of weights suits every network: a factor per layer compounds to overflow or to
// denormals, which are slow. So a step's weights are fixed only once the steps before it have
// run, at the scale that brings its sums back near 1.
#pragma once

#include <map>
#include <span>
#include <string>

#include "compiler/ir/array.h"
#include "measure/judge/test_data.h"
#include "measure/rounds/model_steps.h"

namespace whet {

class ModelData {
 public:
  // Values will respect what each use in each model demands, such as the size of a table.
  ModelData(std::span<const ModelSteps> models, Flavour flavour);

  // Fixes the scales of the step's given tensors, unless an earlier call has. `input_size` is the
  // TypicalSize of what the step reads from earlier ones, or 0.
  void FixScales(const ModelStep& step, double input_size);

  // Writes a tensor's elements, the same each time. Requires that its scale is fixed.
  void Fill(const std::string& name, Array& array) const;

 private:
  struct Given {
    Demand demand;
    bool fixed = false;
    Operand facts;  // That any of its uses states.
  };
  std::map<std::string, Given> givens_;
};

}  // namespace whet
