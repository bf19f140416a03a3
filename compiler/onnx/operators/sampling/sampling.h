// The importers of the operators in this folder, by the file that has them.
#pragma once

#include "absl/status/status.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// grid.cc
absl::Status ImportAffineGrid(Node& node);
absl::Status ImportDeformConv(Node& node);
absl::Status ImportGridSample(Node& node);

// roi_align.cc
absl::Status ImportRoiAlign(Node& node);

// placing.cc
absl::Status ImportCenterCropPad(Node& node);
absl::Status ImportCol2Im(Node& node);
absl::Status ImportEyeLike(Node& node);
absl::Status ImportMaxUnpool(Node& node);
absl::Status ImportOneHot(Node& node);
absl::Status ImportReverseSequence(Node& node);

}  // namespace whet::importer
