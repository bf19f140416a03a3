// What a Resize does to each axis, from its scales or sizes and its region of interest.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

inline constexpr Type kCoordinate = Type::kF32;

struct ResizedAxis {
  // The region of interest, as fractions of the axis.
  struct Crop {
    Expr start = Literal(kCoordinate, 0);
    Expr length = Literal(kCoordinate, 1);
    Expr middle = Literal(kCoordinate, 0.5);
  };

  int axis = 0;
  Extent from;
  Extent to;
  // With neither of these, the scale is to / from and those hold symbols.
  std::optional<double> scale;
  std::optional<Expr> computed_scale;
  bool by_size = false;  // Whether the scale is just to / from.
  Crop crop;
};

// Leaves out the axes that stay as they are. The region of interest counts only if `crops`.
absl::StatusOr<std::vector<ResizedAxis>> ReadResizedAxes(Node& node, bool crops);

}  // namespace whet::importer
