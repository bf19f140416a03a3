// Recognises a convolution, whatever its rank and the layouts of its tensors.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/program.h"

namespace whet {

// sum(taps, channels; image * weight), where either factor may be cast.
struct Convolution {
  Expr sum;
  Expr image;   // A read, perhaps padded.
  Expr weight;  // A read of a constant of fixed size, which uses every tap and channel.
  // The variables of the sum, in the order in which the image is stored. Taps slide along an axis
  // of the stage.
  std::vector<Var> taps;
  std::vector<Var> channels;

  // Whether it multiplies u8 by i8, in i32.
  bool on_bytes() const {
    return sum->type == Type::kI32 && image->type == Type::kU8 && weight->type == Type::kI8;
  }
};

// Looks at the stage's main reduction. A dense layer is one without taps.
std::optional<Convolution> MatchConvolution(const Program& program, const Stage& stage);

// The read in `image`.
const Expr& Unpadded(const Expr& image);

// Several variables counted as one, the last the fastest.
Extent JointExtent(const std::vector<Var>& vars);
Index JointIndex(const std::vector<Var>& vars);
// Gives `vars` the values for which JointIndex is `index`.
void SetJointIndex(const std::vector<Var>& vars, const Index& index, Substitution& substitution);

// Puts `stages` in the place of the stage that has the name of the last of them.
void ReplaceStage(Program& program, const std::vector<Stage>& stages);

}  // namespace whet
