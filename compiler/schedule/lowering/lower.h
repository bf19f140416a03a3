// Applies a schedule: decides the loops, what each of them covers, and where every tensor lives.
// What is left for the code generator is to choose instructions.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/hardware.h"
#include "compiler/schedule/row_stride.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/sorted_steps.h"

namespace whet {

struct AttentionNest;

// What a stage computes along one axis in one cache tile. It is empty if end <= begin.
struct Span {
  Index begin;
  Index end;
  Extent capacity;  // No less than end - begin in any tile.
  // Taking as many register tiles of each of these sizes as fit, in turn, covers the span. But see
  // `masked`.
  std::vector<int64_t> sizes;
  // What `sizes` leave is covered by single vectors under a mask.
  bool masked = false;
  // What they leave is covered by one whole register tile, which stores only a part of itself.
  bool overhangs = false;
};

// A loop of the reduction. It runs `count` times, which is at most its variable's extent.
struct StepLoop {
  Var var;
  Index count;
};

// A term that is the sum of the few products that one dot-product instruction takes.
struct DotTerm {
  const DotInstruction* instruction;
  std::vector<Expr> values;
  bool adjacent;  // The values are a read, perhaps padded, and the elements after it.
  Expr weights;   // A read of the first weight. The others follow it.
  // Set if prepack has moved the steps, so that `weights` is not where this step's are.
  std::optional<SortedSteps> sorted;
};

// Another way to the sums of a nest's reduction, as schedule/pairing.h describes.
struct PairedTerms {
  int64_t count;  // In all blocks together.
  bool chained;
  // The scaled data at the nest's one step; the weights are its panel. In the pairs of a chained
  // tile, the data of each row but the first are differences from the row before.
  Expr value;
  int64_t value_step_bytes;
  // A sum is what the pairs give, less both of these, times the unit.
  Expr row_surplus;
  Expr column_surplus;
  Expr unit;
  // A register tile may take pairs if no margin in it is less than a need.
  Expr margin;
  Expr need;
};

// Packed weights that a nest reads from first byte to last.
struct PanelStream {
  Expr read;
  int64_t step_bytes;  // Used by one step of the reduction.
};

// Part of a nest's span along its cut axis, in which the stage's elements are `value`.
struct CutSpan {
  Span span;
  Expr value;
};

// The loops of one stage within one cache tile.
struct Nest {
  Stage stage;
  StageSchedule schedule;
  std::vector<Span> region;
  std::optional<Expr> reduction;  // The node of stage.body that the register tile accumulates.
  std::optional<Var> block;       // Its loop over blocks.
  std::vector<StepLoop> steps;    // Its other loops, outermost first.
  bool vector_steps = false;      // The last of those is the vector axis.
  std::optional<DotTerm> dot;
  std::optional<PairedTerms> paired;
  std::optional<PanelStream> panel;
  Extent partial_sums;          // Where in scratch, in bytes, a blocked reduction keeps them.
  std::optional<int> cut_axis;  // The loop over it is one loop for each of `cuts`.
  std::vector<CutSpan> cuts;
  // Where a register tile is one block of a transform: the node of stage.body that transforms it.
  // That has a value in the whole of the last block, beyond the end of the stage too.
  std::optional<Expr> of_block;
  // Runs after this nest, over the same region of the same tensor.
  std::shared_ptr<Nest> fallback;
  // Only the register tiles in which this holds for some element are computed. It is the same in
  // all lanes.
  std::optional<Expr> only_where;
  // If set, these are the stage's loops, and it is alone in its pass (attention_nest.h).
  std::shared_ptr<const AttentionNest> attention;
};

// The kRead nodes of the nest and of its fallback.
std::vector<Expr> Reads(const Nest& nest);

// One parallel loop.
struct Pass {
  std::vector<Var> tiles;   // Number the cache tiles, outermost first.
  std::vector<Nest> nests;  // Run in each of those, in turn. The last writes a whole tensor.
};

// Where a tensor that is no argument lives. A whole vector may be read at any of its elements.
struct Temporary {
  // If so, it holds one cache tile's region, and its first element is the region's first.
  bool in_scratch = false;
  Extent offset;  // In bytes.
  Shape strides;  // In elements.
};

struct LoweredArgument {
  Tensor tensor;
  std::optional<Program> prepack;
  bool padded = false;           // To whole vectors, along the axis on which they are read.
  std::optional<Shape> strides;  // In elements, if it has a row stride.
};

struct Lowered {
  std::vector<LoweredArgument> arguments;
  std::map<std::string, Temporary> temporaries;
  std::vector<Pass> passes;
  Extent shared_bytes;
  Extent scratch_bytes;
};

// Fails if the schedule or the row strides do not suit the workload.
absl::StatusOr<Lowered> Lower(const Program& workload, const Schedule& schedule,
                              const Target& target, const RowStrides& row_strides = {});

// Every stage on its own, one vector at a time along its last axis.
StageSchedule PlainSchedule(const Stage& stage, const Target& target);

}  // namespace whet
