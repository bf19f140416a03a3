// Identifies a graph by what it computes. Exporters make up names and order nodes as they please,
// so neither counts.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/flow.h"
#include "compiler/ir/program.h"

namespace whet {

// SHA-256, as 32 bytes.
std::string Digest(std::string_view bytes);

// A stage as a program of its own, under names that owe nothing to the graph.
struct IsolatedStage {
  Program program;
  std::vector<std::string> sources;  // The graph's name for each of the program's operands.
};
IsolatedStage Isolate(const Stage& stage);

struct GraphIdentity {
  std::string hash;  // A Digest.
  // Numbers the constant operands from 0. In two graphs of one hash, those of one number play the
  // same part.
  std::map<std::string, int> places;
};
GraphIdentity IdentifyGraph(const Program& graph, const Block& flow = {});

}  // namespace whet
