// Checks the models of a round, and puts them in the form that the compiler takes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/planning/plan.h"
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
};

struct ModelTensor {
  enum class Role : uint8_t { kInput, kConstant, kTemporary, kOutput };

  bool given() const { return role == Role::kInput || role == Role::kConstant; }
  int64_t bytes() const { return elements * ByteSize(type); }

  Type type;
  int64_t elements;
  Role role;
};

struct ModelSteps {
  std::vector<ModelStep> steps;
  std::map<std::string, ModelTensor> tensors;  // All that the steps name, and their wholes.
  // The same steps. There is a workload for each pair of a program and a schedule.
  Partition partition;
  Plan plan;
  std::vector<size_t> first_steps;  // By workload of the partition.
};

// Trusts nothing in `round`. In the result no step can reach outside its tensors, and given tensors
// and outputs of one name have one type and size in all models.
absl::StatusOr<std::vector<ModelSteps>> ReadModels(const v1::ModelRound& round,
                                                   const Target& target);

}  // namespace whet
