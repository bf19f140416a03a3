// Workers never see a model's weights, so what makes some weights quicker to use than others is
// written on their operands, and reaches the workers in keys.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/model.h"
#include "compiler/schedule/target.h"

namespace whet {

// Notes the facts that hold of the model's large weights, if code for `target` has a use for them.
void NoteWeightFacts(const Target& target, Model& model);

// The facts of a graph's constants: of its operands, and of the stages that rearrange those.
class WeightFacts {
 public:
  explicit WeightFacts(const Program& graph);

  // Gives a workload's operand the facts of the graph's tensor of that name.
  void ApplyTo(Operand& operand) const;

 private:
  struct Facts {
    std::optional<Type> exact_in;
    bool mostly_small = false;
  };

  Facts Of(const Tensor& tensor) const;
  Facts Of(const Stage& stage) const;

  absl::flat_hash_map<std::string, Facts> facts_;
};

}  // namespace whet
