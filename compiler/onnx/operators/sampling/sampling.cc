#include "compiler/onnx/operators/sampling/sampling.h"

#include "compiler/onnx/operators/operators.h"

namespace whet::importer {

std::vector<Operator> SamplingOperators() {
  return {
      {"AffineGrid", "fi", ImportAffineGrid},
      {"CenterCropPad", "ai", ImportCenterCropPad},
      {"Col2Im", "nii", ImportCol2Im},
      {"DeformConv", "FFF|FF", ImportDeformConv},
      {"EyeLike", "a", ImportEyeLike},
      {"GridSample", "af", ImportGridSample},
      {"MaxUnpool", "fi|i", ImportMaxUnpool},
      {"OneHot", "nna", ImportOneHot},
      {"ReverseSequence", "ai", ImportReverseSequence},
      {"RoiAlign", "FFi", ImportRoiAlign},
  };
}

}  // namespace whet::importer
