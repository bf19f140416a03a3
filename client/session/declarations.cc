#include "client/session/declarations.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace whet::session {
namespace {

// By ONNX's numbers.
constexpr std::array kElementNames = {"",       "float",  "uint8", "int8", "uint16",  "int16",
                                      "int32",  "int64",  "",      "bool", "float16", "double",
                                      "uint32", "uint64", "",      "",     "bfloat16"};

bool IsFixed(const whet_dimension& dimension) { return dimension.lowest == dimension.highest; }

// Whether the library has fixed an axis whose name others share. If they are untied later, an
// output's size that follows from that may change.
bool FixesSharedName(const Json& inputs, const whet_descriptor& library) {
  std::map<Json, int> uses;
  std::set<Json> fixed;
  for (size_t i = 0; i < library.input_count; ++i) {
    for (int axis = 0; axis < library.inputs[i]->rank; ++axis) {
      const Json& name = inputs.at(i).at("shape").at(axis);
      if (!name.is_string()) continue;
      ++uses[name];
      if (IsFixed(*library.inputs[i]->dimensions[axis])) fixed.insert(name);
    }
  }
  return std::ranges::any_of(fixed, [&](const Json& name) { return uses[name] > 1; });
}

}  // namespace

Json WithInferredOutputs(Json declared, const whet_descriptor& library) {
  std::set<Json> input_axes;
  for (const char* kind : {"inputs", "overridable_initializers"}) {
    for (Json& input : declared.at(kind)) {
      if (input["shape"].is_null()) input["shape"] = Json::array();
      input_axes.insert(input["shape"].begin(), input["shape"].end());
    }
  }
  const bool sizes_last = !FixesSharedName(declared.at("inputs"), library);
  for (size_t i = 0; i < library.output_count; ++i) {
    const whet_tensor_info& built = *library.outputs[i];
    Json& output = declared.at("outputs").at(i);
    output["type"] = std::string("tensor(") + kElementNames.at(built.type) + ")";
    Json& shape = output["shape"];
    if (shape.is_null()) shape = Json::array_t(built.rank);
    if (shape.size() != built.rank) continue;
    for (int axis = 0; axis < built.rank; ++axis) {
      const whet_dimension& dimension = *built.dimensions[axis];
      if (shape[axis].is_number()) continue;
      if (sizes_last && IsFixed(dimension)) {
        shape[axis] = dimension.lowest;
      } else if (shape[axis].is_null() && input_axes.contains(dimension.name)) {
        shape[axis] = dimension.name;
      }
    }
  }
  return declared;
}

}  // namespace whet::session
