// What a model file holds, whatever its format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// The sizes that a symbolic dimension may take at run time.
struct Dimension {
  Range range;
  std::vector<int64_t> typical;  // Rising, inside the range. May be empty.
};
using Dimensions = std::map<std::string, Dimension>;

// The flags --dim, --shape and --outputs.
struct ModelOptions {
  // NAME=N and NAME=EXPR. Expressions mention only names in `ranges`.
  std::map<std::string, Extent> bound;
  Dimensions ranges;
  // By input name. Symbols in these shapes are names in `bound` or `ranges`.
  std::map<std::string, Shape> shapes;
  std::vector<std::string> outputs;  // Empty for the model's own.
  // Set if the flags apply to several models, so that a name that this one lacks is not an error.
  bool shared = false;
};

struct Model {
  // Operands that are not constant are the model's inputs, under their own names and in order.
  Program program;
  // The user's name for each of program.outputs.
  std::vector<std::string> output_names;
  // Every symbol left in the program. Each is a whole dimension of some input.
  Dimensions dimensions;
  // Values of constant operands. One that is missing is supplied by the caller of `prepack`.
  Arrays weights;
  std::vector<std::string> data_files;  // The external files that weights are read from.
};

}  // namespace whet
