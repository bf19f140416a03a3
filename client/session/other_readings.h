// ONNX Runtime runs any shapes that a model's operators allow. Whet compiles for what the model
// declares: axes of one name are equal, a name such as "past + 1" is a formula, and a tensor has
// one rank at all sizes. Where a run shows that a model is not like that, it is read in another
// way.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/session/builder.h"
#include "compiler/runtime/interface.h"

namespace whet::session {

// The shapes of one run, beside those that the model declares.
class RunShapes {
 public:
  // Absent unless the inputs have the declared ranks and fixed sizes. ONNX Runtime takes any shape
  // for a scalar.
  static std::optional<RunShapes> Of(const Json& declared_inputs,
                                     std::span<const whet_tensor> inputs);
  // A run in which no two free axes are equal.
  static RunShapes AllDifferent(const Json& declared_inputs);

  // `reading`, in which axes of one name and different sizes have names of their own, and so have
  // formulas if `formulas_fail`. Names that `dims` constrain stay. Absent if nothing changes.
  std::optional<Reading> Untied(const Reading& reading, bool formulas_fail) const;
  // `reading`, in which inputs that are declared as scalars have this run's shapes.
  Reading WithScalarsShaped(Reading reading) const;
  // `reading` with the axes that are 1 in this run fixed at 1, and without its `dims`.
  Reading WithOnesFixed(const Reading& reading) const;
  // Every axis has this run's size.
  Reading Fixed() const;

 private:
  struct Axis {
    size_t input;
    int position;
    std::string name;  // Empty if it has none.
    int64_t size;
  };

  // The axes, under the names that `reading` gives them.
  std::vector<Axis> NamedBy(const Reading& reading) const;

  std::vector<Axis> axes_;  // Those that the model leaves free.
  std::vector<Axis> axes_of_scalars_;
};

// Whether any of `dims` rules a size out, rather than only naming typical ones.
bool Constrains(const std::vector<std::string>& dims);

}  // namespace whet::session
