// Decides which parts of a graph Whet takes when it shares a model with ONNX Runtime.
//
// A model that imports is one piece. Otherwise the nodes that Whet refuses stay behind, and the
// rest are grouped into as few pieces as can run one after another. Each piece is then imported on
// trial, which finds all the nodes in it that Whet refuses at once. A cut can make a node fail that
// did not before, so this is repeated until every piece imports.
//
// A piece must run whatever the runtime would have run. So it relies on the shapes that the file
// declares for its inputs, which the runtime checks, and on those that Whet infers. Of any other
// declaration it takes only the type and the rank: a model that was made dynamic after its export
// keeps its old numbers, and still runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet::partition {

// This key in a model's metadata says that the session fails if any node stays behind. No piece is
// then too small to be taken, and a whole model is taken even if only some runs have its ranks.
inline constexpr std::string_view kTakeAll = "whet.take_all";

// An input that a piece's model has beside the file's values. It is an empty i64 tensor of the
// shape [0, N], where N is an element of `list`. So the piece knows that size before it runs.
struct SizeInput {
  std::string name;
  std::string list;  // Another of its inputs: an i64 scalar or list.
  int64_t position = 0;
};

struct Piece {
  std::vector<int> nodes;  // Positions in the file's graph, rising.
  // Those of `model`, under the names that they have in the file.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<SizeInput> size_inputs;   // The other inputs of `model`.
  std::vector<std::string> dimensions;  // The names of the inputs' free dimensions.
  // For some of those that the cut has made up, the size to compile and tune for.
  std::map<std::string, int64_t> typical_sizes;
  std::vector<std::string> data;  // The locations of the external data that `model` refers to.
  std::string model;              // A serialised ModelProto.
};

struct LeftNode {
  enum class Cause : uint8_t {
    kLacking,   // Whet has no such operator or element type, here or in a subgraph.
    kRefused,   // Whet cannot compile this use of the operator, or would not match the runtime.
    kByTheCut,  // Whet could, but not between the nodes that stay, or not with any gain.
  };

  int node = 0;
  std::string name;
  std::string op;  // After its domain and a dot, unless it is a standard operator.
  Cause cause = Cause::kByTheCut;
  std::string reason;
};

struct Partition {
  // No path leads from a piece to an earlier one, or back into itself through other nodes.
  std::vector<Piece> pieces;
  std::vector<LeftNode> left;  // All other nodes, in the order of the file.
};

// An initializer that a run may override is an input of the pieces that read it. Calls of the
// model's own functions stay behind. Fails only if the file is not a valid graph.
absl::StatusOr<Partition> PartitionFile(const std::filesystem::path& path);

}  // namespace whet::partition
