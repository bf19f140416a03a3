// Decides which nodes of a graph Whet takes, and compiles them.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "client/provider/api.h"
#include "client/provider/piece.h"
#include "client/provider/settings.h"

namespace whet::provider {

struct ClaimedPiece {
  std::vector<Ort::ConstNode> nodes;
  std::unique_ptr<Piece> piece;
  // Set in place of `piece` if the user's options are at fault. The runtime only logs an error from
  // GetCapability, so such a piece is claimed in order to fail the session from Compile.
  std::exception_ptr error;
};

struct LeftNode {
  Ort::ConstNode node;
  std::string reason;  // Empty if it was given away before Whet was asked.
};

struct Claim {
  std::vector<ClaimedPiece> pieces;
  // If nodes whose arms hold nothing but Whet's pieces. See branch_kernel.h.
  std::vector<Ort::ConstNode> branches;
  std::vector<LeftNode> left;
};

// A piece is compiled before it is claimed, so one that fails stays with the runtime.
//
// The runtime asks about a node's bodies before the graph that holds the node, and shows nothing of
// that graph meanwhile. Whet takes nothing from a body if it may yet take the node whole.
Claim ClaimNodes(Ort::ConstGraph graph, const Settings& settings,
                 const session::Observer& observer);

}  // namespace whet::provider
