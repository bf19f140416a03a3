// Questions about the runtime's graphs that its interface does not answer in one call.
#pragma once

#include <string>
#include <vector>

#include "client/provider/api.h"

namespace whet::provider {

// The provider that has been given the node, or "" if none has yet.
std::string ProviderOf(Ort::ConstNode node);

// Its inputs that are present, and then the values that its bodies capture.
std::vector<Ort::ConstValueInfo> ValuesReadBy(Ort::ConstNode node);

// The names of its outputs that are present.
std::vector<std::string> OutputNames(Ort::ConstNode node);

// Whether the value is fixed, and of a kind that can be written as raw data.
bool IsWeight(Ort::ConstValueInfo value);

// Whether a node of the graph reads, from a graph around it, a value that only the run knows.
bool Captures(Ort::ConstGraph graph);

}  // namespace whet::provider
