// A model cut into workloads, in one of the ways that planning/alternatives.h lists.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/pass_observer.h"
#include "compiler/ir/model.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/implementations/without.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// Rises whenever the same computation may get another key. keys/key_history.cc says how it did.
inline constexpr int kKeyVersion = 2;

// One fused computation in canonical form: names, unit dimensions and graph order are gone.
struct Workload {
  bool IsGenerated() const { return backend == kGeneratedBackend; }

  Program program;
  // ToString(program).
  std::string key;
  // The main contraction alone, without epilogue or layouts. Equal for near matches.
  std::string family;
  // For people: "conv 3x3 56x56 64->64", "dense 128x768x3072". Derived from the expressions.
  std::string label;
  // What computes it. Not part of the key.
  std::string backend = kGeneratedBackend;
  // For people: its images' layout, as in "blocked" or "first to last". Empty if it has none.
  std::string layout;
  // The implementations that this model may not use for it: those that the user has ruled out, and
  // inexact ones where a step's result has to be exact. Not part of the key.
  Without without;
  Computation computation = Computation::kMap;
};

// One use of a workload. The graph's tensors have the same bytes as the workload's, though perhaps
// not the same shapes.
struct Step {
  int workload = 0;
  // The graph tensor behind each of the workload's operands and outputs, by its name there.
  std::map<std::string, std::string> tensors;
  // Each of the workload's symbols in terms of the model's.
  std::map<std::string, Extent> sizes;
  // How often it runs in a typical run of the model: the turns of the loops around it.
  double turns = 1;
};

// A tensor that lives inside another, so that concatenating copies nothing. Its element at flat
// position i is the whole's at offset + i / row * row_stride + i % row.
struct Part {
  std::string whole;  // Not itself a part. May be an output of the model.
  int64_t offset = 0;
  // Both 0 if the part is in one piece. Otherwise only generated code touches it, and `row` is the
  // product of some last dimensions of its shape in every workload that does.
  int64_t row = 0;
  int64_t row_stride = 0;
};

struct Partition {
  // All that depends on constants alone. Steps read its operands and its outputs.
  Program prepack;
  std::vector<Workload> workloads;  // Distinct in key or backend.
  // In order of execution. They read the model's inputs and write all of its outputs, under the
  // names that these have in the model's program.
  std::vector<Step> steps;
  // By name. Neither inputs nor outputs of the model. No step writes their wholes.
  std::map<std::string, Part> parts;
  // The size of each of those wholes, in the model's symbols.
  std::map<std::string, Extent> whole_bytes;
  // For each concatenation that no step computes, the tensors that make it up.
  std::map<std::string, std::vector<std::string>> pieces;
};

// The partition that is built from generated code when nothing was measured. Needs no weights, and
// takes time in proportion to the size of the graph.
absl::StatusOr<Partition> PartitionGraph(const Program& graph, const Dimensions& dimensions,
                                         const PassObserver& observer = {});

}  // namespace whet
