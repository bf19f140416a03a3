#include "client/provider/claim.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "client/provider/graph.h"
#include "client/provider/partitioning.h"

namespace whet::provider {
namespace {

using session::DimensionOf;
using session::Error;

bool Is(Ort::ConstNode node, std::string_view type) {
  return node.GetDomain().empty() && node.GetOperatorType() == type;
}

bool IsControlFlow(Ort::ConstNode node) {
  return Is(node, "If") || Is(node, "Loop") || Is(node, "Scan");
}

// Exporters make many such arms, and it is not worth starting `whet` for each.
bool OnlyReshapes(Ort::ConstGraph graph) {
  constexpr std::array kViews = {"Identity", "Reshape", "Squeeze", "Unsqueeze"};
  return std::ranges::all_of(graph.GetNodes(), [&](Ort::ConstNode node) {
    return std::ranges::any_of(kViews, [&](const char* type) { return Is(node, type); });
  });
}

// Whether the node is not going to be taken whole, as far as its bodies show.
bool MustStay(Ort::ConstNode node, const Settings& settings, const session::Observer& observer) {
  return std::ranges::any_of(node.GetSubgraphs(), [&](const Ort::AttrNameSubgraph& body) {
    if (OnlyReshapes(body.sub_graph)) return false;
    const Partitioning parts = Partition(body.sub_graph, settings, observer);
    // An old runtime may withhold what an If captures. That is not worth the risk for an arm that
    // has weights and can be one piece.
    const bool at_risk = !settings.passes_captures && Is(node, "If") && Captures(body.sub_graph);
    const bool stands_alone =
        parts.left.empty() && parts.pieces.size() == 1 && !parts.pieces[0].source.data.empty();
    return parts.has_obstacle || (at_risk && stands_alone);
  });
}

bool IsBranchBetweenPieces(Ort::ConstNode node) {
  const auto is_whets = [](Ort::ConstNode inner) { return ProviderOf(inner) == kName; };
  return Is(node, "If") && ProviderOf(node).empty() &&
         std::ranges::all_of(node.GetSubgraphs(), [&](const Ort::AttrNameSubgraph& arm) {
           return std::ranges::all_of(arm.sub_graph.GetNodes(), is_whets);
         });
}

session::Options OptionsFor(const PiecePlan& plan, session::Options options, bool is_whole_model) {
  // A whole model gets every name, so that `whet` says if one is unknown.
  std::erase_if(options.dims, [&](const std::string& dim) {
    return !is_whole_model && std::ranges::count(plan.dimensions, DimensionOf(dim)) == 0;
  });
  for (const std::string& dim : plan.dims) {
    if (std::ranges::count(options.dims, DimensionOf(dim), DimensionOf) == 0) {
      options.dims.push_back(dim);
    }
  }
  // Only the runtime's pool knows how many threads the session was given. And wherever that pool
  // has work too, it and one of Whet's own would spin on each other's cores.
  if (options.threads == 0 || !is_whole_model) options.borrow_threads = BorrowRuntimeThreads;
  return options;
}

// Whether the error is the user's to mend, and so must not pass for a gap in Whet.
bool OptionsAreAtFault(const Error& error, const PiecePlan& plan, const session::Options& options,
                       const session::Observer& observer) {
  const bool given = options.threads != 0 || !options.dims.empty() || !options.db.empty() ||
                     !options.server.empty() || options.tune_misses;
  if (!given || error.kind() == Error::Kind::kFailed) return false;
  try {
    const Piece piece(plan.source.AsSource(), plan.size_inputs, OptionsFor(plan, {}, false),
                      observer);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Claim ClaimNodes(Ort::ConstGraph graph, const Settings& settings,
                 const session::Observer& observer) {
  const Ort::ConstNode parent = graph.GetParentNode();
  // The runtime inlines other operators that have bodies, such as SequenceMap, and then fails on a
  // fused node in them.
  if (parent && !IsControlFlow(parent)) return {};
  if (parent && OnlyReshapes(graph) && !settings.take_all) return {};
  if (parent && !MustStay(parent, settings, observer)) return {};

  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const Partitioning parts = Partition(graph, settings, observer);
  const bool is_whole_model = !parent && parts.pieces.size() == 1 && parts.left.empty();
  Claim claim;
  for (const PiecePlan& plan : parts.pieces) {
    ClaimedPiece claimed;
    for (const size_t place : plan.nodes) claimed.nodes.push_back(nodes.at(place));
    try {
      claimed.piece =
          std::make_unique<Piece>(plan.source.AsSource(), plan.size_inputs,
                                  OptionsFor(plan, settings.options, is_whole_model), observer);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::kInterrupted) throw;
      if (!OptionsAreAtFault(error, plan, settings.options, observer)) {
        for (const Ort::ConstNode node : claimed.nodes) claim.left.push_back({node, error.what()});
        continue;
      }
      claimed.error = std::current_exception();
    }
    claim.pieces.push_back(std::move(claimed));
  }
  for (const auto& [place, reason] : parts.left) {
    if (!settings.passes_captures && IsBranchBetweenPieces(nodes.at(place))) {
      claim.branches.push_back(nodes[place]);
    } else {
      claim.left.push_back({nodes.at(place), reason});
    }
  }
  return claim;
}

}  // namespace whet::provider
