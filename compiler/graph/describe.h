#pragma once

#include <string>

#include "compiler/ir/program.h"

namespace whet {

// What a workload mainly computes. A pool counts as its reduction.
// clang-format off
enum class Computation : uint8_t {
  kCopy, kMap, kGather, kSum, kProduct, kMax, kMin, kDepthwise, kMatmul, kDense, kConv,
  kSoftmax, kAttention, kNorm,
};
// clang-format on

struct Description {
  Computation computation;
  // For people: "conv 3x3 56x56 64->64", "dense 128x768x3072", "softmax 12x128".
  std::string label;
  std::string sizes;  // Those in the label: "3x3 56x56 64->64".
  // The kind of the workload's heaviest stage, its type, its window and the shape of its weights.
  // The epilogue, the layouts and the number of rows or pixels are left out.
  std::string family;
  std::string kind;  // The family without its type and channels: "conv 3x3".
};

Description DescribeWorkload(const Program& workload);
inline std::string LabelOf(const Program& workload) { return DescribeWorkload(workload).label; }
inline std::string FamilyOf(const Program& workload) { return DescribeWorkload(workload).family; }

}  // namespace whet
