// What a model's file needs and gives, found without compiling it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/driver/model_flags.h"
#include "compiler/onnx/file.h"

namespace whet {

// Names are as the file has them, so any bytes may be in them.
struct Inspection {
  struct Value {
    std::string name;
    std::optional<Type> type;  // Absent if it is not stated, or is not one that Whet has.
    // Absent if the rank is not known. A dimension's name may be a formula of others.
    std::optional<std::vector<importer::FileDimension>> shape;
    bool sized_by_run = false;
  };
  struct FreeDimension {
    std::string name;
    std::optional<Dimension> sizes;       // Absent if the model was refused.
    std::vector<std::string> conditions;  // Those below that depend on it.
  };

  std::optional<importer::FileMetadata> metadata;  // Of an ONNX file.
  std::map<std::string, int64_t> operators;        // How many nodes have each, at any depth.
  // The names of the nodes of each operator that Whet lacks. They are no cause for a refusal if the
  // outputs do not need them.
  std::map<std::string, std::vector<std::string>> unsupported;

  // Why the model cannot be compiled. If it is not OK, the rest is what the file declares.
  absl::Status refusal;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<FreeDimension> dimensions;  // In the order in which the inputs have them.
  // What the inputs' sizes must satisfy, as sentences. One that holds only in a branch or a loop
  // says so.
  std::vector<std::string> conditions;
};

// Reads the file as LoadModel does. Fails only if the flags are malformed, or the file cannot be
// read as a model at all.
absl::StatusOr<Inspection> InspectModel(const std::string& path, const ModelFlags& flags);

}  // namespace whet
