#include "client/provider/partitioning.h"

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "client/provider/graph.h"
#include "client/session/session.h"

namespace whet::provider {
namespace {

using nlohmann::json;

std::string FromHex(const std::string& hex) {
  std::string bytes(hex.size() / 2, 0);
  for (size_t i = 0; i < bytes.size(); ++i) {
    uint8_t byte = 0;
    std::from_chars(&hex[2 * i], &hex[2 * i] + 2, byte, 16);
    bytes[i] = static_cast<char>(byte);
  }
  return bytes;
}

Partitioning Ask(Ort::ConstGraph graph, Exclusions excluded, const Settings& settings,
                 const session::Observer& observer) {
  const SerializedGraph whole = Serialize(graph, settings, excluded);
  const json answer = json::parse(
      session::CachedAnswer(whole.AsSource(), "internal-partition", settings.options, observer));
  std::map<std::string, const session::MemoryFile*> files;
  for (const session::MemoryFile& file : whole.data) files[file.name] = &file;

  Partitioning result{.left = excluded, .has_obstacle = !excluded.empty()};
  for (const json& piece : answer.at("pieces")) {
    PiecePlan& plan = result.pieces.emplace_back();
    piece.at("nodes").get_to(plan.nodes);
    piece.at("inputs").get_to(plan.inputs);
    piece.at("size_inputs").get_to(plan.size_inputs);
    piece.at("dimensions").get_to(plan.dimensions);
    piece.at("dims").get_to(plan.dims);
    plan.source.model = FromHex(piece.at("model"));
    for (const json& name : piece.at("data")) plan.source.data.push_back(*files.at(name));
  }
  for (const json& left : answer.at("left")) {
    result.left.emplace(left.at("node"), left.at("reason"));
    result.has_obstacle |= left.value("lacks", false);
  }
  return result;
}

// An old runtime gives a fused node only the values that some node of it has as an input. Excludes
// those nodes of the piece whose bodies would go without one.
void ExcludeStarvedNodes(const std::vector<Ort::ConstNode>& nodes, const PiecePlan& piece,
                         Exclusions& excluded) {
  std::set<std::string> missing(piece.inputs.begin(), piece.inputs.end());
  for (const size_t place : piece.nodes) {
    for (const Ort::ConstValueInfo input : nodes.at(place).GetInputs()) {
      if (input) missing.erase(input.GetName());
    }
  }
  for (const size_t place : piece.nodes) {
    for (const Ort::ConstValueInfo value : nodes[place].GetImplicitInputs()) {
      if (!missing.contains(value.GetName())) continue;
      excluded[place] = "before 1.27, ONNX Runtime does not pass captured values to a plug-in";
    }
  }
}

}  // namespace

Partitioning Partition(Ort::ConstGraph graph, const Settings& settings,
                       const session::Observer& observer) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  Exclusions excluded;
  for (size_t place = 0; place < nodes.size(); ++place) {
    if (!ProviderOf(nodes[place]).empty()) excluded[place] = "";
  }
  while (excluded.size() < nodes.size()) {
    Partitioning result = Ask(graph, excluded, settings, observer);
    if (settings.passes_captures) return result;
    const size_t before = excluded.size();
    for (const PiecePlan& piece : result.pieces) ExcludeStarvedNodes(nodes, piece, excluded);
    if (excluded.size() == before) return result;
  }
  return {.left = excluded, .has_obstacle = !excluded.empty()};
}

}  // namespace whet::provider
