// What a model file holds, whatever its format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ir/flow.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// The sizes that a symbol may take at run time.
struct Dimension {
  Range range;                   // May be open.
  std::vector<int64_t> typical;  // Rising, inside the range. May be empty.
  // Only every so many sizes are allowed, from the lowest. A Condition is what enforces this.
  int64_t step = 1;
  // Set if the symbol stands for a formula of others, as k may for height / 32. The conditions keep
  // its value inside the range.
  std::optional<Extent> definition;
  // Set if the upper end is the model's and not the user's, as the length of a table of positions
  // is. Memory then follows the sizes that are run, as it does for an open range.
  bool capped = false;
};
using Dimensions = std::map<std::string, Dimension>;

SymbolRanges RangesOf(const Dimensions& dimensions);

// The flags --dim, --shape and --outputs.
struct ModelOptions {
  // NAME=N and NAME=EXPR.
  std::map<std::string, Extent> bound;
  Dimensions ranges;
  // By input name.
  std::map<std::string, Shape> shapes;
  std::vector<std::string> outputs;  // Empty for the model's own.
  // Set if the flags apply to several models, so that a name that this one lacks is not an error.
  bool shared = false;
};

struct Model {
  // The operands that are neither constant nor defined by the flow, under the user's names.
  std::vector<Operand> Inputs() const;
  // The stages that `output_names` name.
  std::vector<Tensor> Outputs() const;
  // The symbols whose values are known only during a run: those that the flow defines, and those
  // whose definitions use them.
  std::set<std::string> ComputedSymbols() const;

  Program program;
  // The user's names for the first of program.outputs. The others are for the flow.
  std::vector<std::string> output_names;
  // By those names: the axes that the caller does not see in a run where their size is 1.
  std::map<std::string, std::vector<int>> squeezed_axes;
  // Every symbol left in the model. Each is a whole dimension of some input, or has a definition,
  // or is defined by the flow.
  Dimensions dimensions;
  // Values of constant operands. One that is missing is supplied by the caller of `prepack`.
  Arrays weights;
  std::vector<std::string> data_files;  // The external files that weights are read from.
  // On the sizes of the inputs. They are checked in order, before anything runs.
  std::vector<Condition> conditions;
  Block flow;
  // For each stage, the user's name for what it comes from: an ONNX node. May lack some.
  std::map<std::string, std::string> nodes;
};

// Sets Operand::sources for the operands that the flow defines.
void NoteSources(Model& model);

// Drops the actions, stages, operands other than inputs, and symbols that neither the outputs nor a
// condition depends on.
Model RemoveDeadFlow(Model model);

}  // namespace whet
