// The models of a round, once they are known to make sense.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/row_stride.h"
#include "compiler/schedule/space/space.h"
#include "proto/whet.pb.h"

namespace whet {

// Verified at its sizes.
struct SizedWorkload {
  std::string text;
  Program program;
  Sizes sizes;
  Program sized;  // Without symbols.
  Space space;
};

struct ModelStep {
  std::shared_ptr<const SizedWorkload> workload;
  std::string schedule;  // Not checked yet.
  // The model's tensor behind each of the workload's operands and outputs.
  std::map<std::string, std::string> tensors;
  RowStrides row_strides;
};

struct ModelTensor {
  enum class Role : uint8_t { kGiven, kTemporary, kOutput };

  int64_t bytes() const { return elements * ByteSize(type); }

  Type type;
  int64_t elements;
  Role role;
  // Set if it lives inside another tensor, where it is known to fit.
  std::optional<v1::ModelRound::Part> part;
};

struct ModelSteps {
  std::vector<ModelStep> steps;
  std::map<std::string, ModelTensor> tensors;  // All that the steps name, and their wholes.
};

// Trusts nothing in `round`. In the result no step can reach outside its tensors, and given tensors
// and outputs of one name have one type and size in all models.
absl::StatusOr<std::vector<ModelSteps>> ReadModels(const v1::ModelRound& round,
                                                   const Target& target);

}  // namespace whet
