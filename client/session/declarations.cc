#include "client/session/declarations.h"

#include <algorithm>
#include <array>
#include <set>

namespace whet::session {
namespace {

// By ONNX's numbers.
constexpr std::array kElementNames = {"",       "float",  "uint8", "int8", "uint16",  "int16",
                                      "int32",  "int64",  "",      "bool", "float16", "double",
                                      "uint32", "uint64", "",      "",     "bfloat16"};

}  // namespace

Json WithInferredOutputs(Json declared, const whet_descriptor& library) {
  std::set<Json> input_axes;
  for (const char* kind : {"inputs", "overridable_initializers"}) {
    for (Json& input : declared.at(kind)) {
      if (input["shape"].is_null()) input["shape"] = Json::array();
      input_axes.insert(input["shape"].begin(), input["shape"].end());
    }
  }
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
      if (dimension.name[0] == '\0' && dimension.lowest == dimension.highest) {
        shape[axis] = dimension.lowest;
      } else if (shape[axis].is_null() && input_axes.contains(dimension.name)) {
        shape[axis] = dimension.name;
      }
    }
  }
  return declared;
}

}  // namespace whet::session
