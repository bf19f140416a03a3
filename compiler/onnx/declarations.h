// What an ONNX file says about its inputs, its outputs and itself, word for word. Unlike ReadFile,
// this works on any model that parses, and opens no other file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/file.h"

namespace whet::importer {

struct Declarations {
  struct Value {
    std::string name;
    std::string element;  // ONNX's name in lower case, such as "float". Empty if none is given.
    std::optional<std::vector<FileDimension>> shape;
  };

  std::vector<Value> inputs;  // As in File: without those that are initializers.
  std::vector<Value> outputs;
  std::vector<Value> optional_inputs;  // Those for which an initializer is only the default.
  std::vector<std::string> initializers;
  std::set<std::string> data_locations;  // Of all external data, whether it is used or not.

  std::string producer_name;
  std::string domain;
  std::string doc;
  std::string graph_name;
  std::string graph_doc;
  std::optional<int64_t> version;
  std::map<std::string, std::string> properties;
};

absl::StatusOr<Declarations> ReadDeclarations(const std::filesystem::path& path);

struct AxisDeclaration {
  int input = 0;  // In Declarations::inputs.
  int axis = 0;
  FileDimension dimension;
};

// Rewrites the file in place. Of two for one axis, the later counts. An axis just past an
// input's last is added.
absl::Status RedeclareAxes(const std::filesystem::path& path,
                           const std::vector<AxisDeclaration>& axes);

}  // namespace whet::importer
