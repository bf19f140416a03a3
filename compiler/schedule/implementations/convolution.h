// Recognises a convolution, whatever its rank and the layouts of its tensors.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/contraction.h"

namespace whet {

// sum(taps, channels; image * weight), where either factor may be cast.
struct Convolution {
  Expr sum;
  Expr image;     // A read, perhaps padded.
  Expr weight;    // A read of a constant of fixed size, which uses every tap and channel.
  bool on_bytes;  // Whether it multiplies u8 by i8, in i32.
  // The variables of the sum, in the order in which the image is stored. Taps slide along an axis
  // of the stage.
  std::vector<Var> taps;
  std::vector<Var> channels;
};

// Looks at the stage's main reduction. A dense layer is one without taps.
std::optional<Convolution> MatchConvolution(const Program& program, const Stage& stage);

// `image`, which is a read and perhaps padded, with padding also where one of `inside` is negative.
// If it had none, that is 0.
Expr Narrowed(const Expr& image, std::vector<Index> inside);

// Several variables counted as one, the last the fastest.
Index JointIndex(const std::vector<Var>& vars);
// Gives `vars` the values for which JointIndex is `index`.
void SetJointIndex(const std::vector<Var>& vars, const Index& index, Substitution& substitution);

// Puts `stages` in the place of the stage that has the name of the last of them.
void ReplaceStage(Program& program, const std::vector<Stage>& stages);

}  // namespace whet
