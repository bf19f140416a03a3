#include "compiler/onnx/partition/grouping.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>
#include <set>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "compiler/onnx/order.h"

namespace whet::partition {
namespace {

using importer::FileNode;

// One product pays for a cut, and so do this many other operators, which are fused.
constexpr int64_t kLeastThatPays = 8;

// The runtime's results bring sizes of their own into a piece, and the time to import a broadcast
// of unrelated sizes grows steeply with their number.
constexpr size_t kMostForeignShapes = 16;

// What a node's results depend on.
enum class Source : uint8_t { kConstants, kShapes, kData };

std::vector<Source> FindSources(const Dataflow& flow) {
  std::vector<Source> sources(flow.size(), Source::kConstants);
  for (const int node : flow.order()) {
    const std::string& op = flow.node(node).op;
    for (const std::string& value : flow.Reads(node)) {
      if (flow.IsInitializer(value)) continue;
      const std::optional<int> producer = flow.Producer(value);
      sources[node] = std::max(sources[node], producer ? sources[*producer] : Source::kData);
    }
    if (op == "Shape" || op == "Size") sources[node] = Source::kShapes;
    if (op.starts_with("Random")) sources[node] = Source::kData;
  }
  return sources;
}

// Left nodes have even levels and taken ones odd levels, and no edge leads to a lower level.
std::vector<int> EarliestLevels(const Dataflow& flow, const std::vector<bool>& takeable) {
  std::vector<int> levels(flow.size(), -1);
  for (const int node : flow.order()) {
    int level = 0;
    for (const std::string& value : flow.Reads(node)) {
      if (const auto producer = flow.Producer(value)) level = std::max(level, levels[*producer]);
    }
    levels[node] = (level % 2 == 1) == takeable[node] ? level : level + 1;
  }
  return levels;
}

// Moves the nodes that are of use only beside their readers to the first of those.
void SinkToReaders(const Dataflow& flow, std::vector<int>& levels) {
  constexpr int kNever = std::numeric_limits<int>::max();
  const std::vector<Source> sources = FindSources(flow);
  for (const int node : std::views::reverse(flow.order())) {
    const bool dequantizes = flow.node(node).op == "DequantizeLinear";
    if (levels[node] % 2 == 0 || (sources[node] == Source::kData && !dequantizes)) continue;
    int first = kNever;
    bool is_read_by_whet = false;
    for (const std::string& value : flow.node(node).outputs) {
      for (const int reader : flow.Readers(value)) {
        if (levels[reader] < 0) continue;
        first = std::min(first, levels[reader]);
        is_read_by_whet |= levels[reader] % 2 == 1;
      }
    }
    if (is_read_by_whet) {
      levels[node] = first % 2 == 1 ? first : first - 1;
    } else if (first != kNever && sources[node] != Source::kShapes) {
      levels[node] = first;
    }
  }
}

// The values that `node` reads whose sizes only the runtime works out.
std::vector<std::string> ForeignShapesRead(const Dataflow& flow, const std::vector<int>& levels,
                                           int node) {
  std::vector<std::string> values;
  for (const std::string& value : flow.Reads(node)) {
    const std::optional<int> producer = flow.Producer(value);
    if (producer && levels[*producer] % 2 == 0 && !KeepsShape(flow.node(*producer))) {
      values.push_back(value);
    }
  }
  return values;
}

int64_t WeightOf(const FileNode& node) {
  // Parts of names, so that the quantised and the fused forms count too.
  static constexpr std::array kProducts = {"Attention", "Conv", "Einsum", "Gemm",
                                           "GRU",       "LSTM", "MatMul", "RNN"};
  static const std::set<std::string_view> kFree = {"Constant", "Dropout", "Flatten",  "Identity",
                                                   "Reshape",  "Squeeze", "Unsqueeze"};
  if (kFree.contains(node.op)) return 0;
  const auto is_in_name = [&](const char* part) { return absl::StrContains(node.op, part); };
  const bool repeats = node.op == "Loop" || node.op == "Scan";
  return repeats || std::ranges::any_of(kProducts, is_in_name) ? kLeastThatPays : 1;
}

}  // namespace

std::vector<Phase> GroupIntoPhases(const Dataflow& flow, const std::vector<bool>& takeable) {
  std::vector<int> levels = EarliestLevels(flow, takeable);
  SinkToReaders(flow, levels);
  std::vector<Phase> by_level;
  for (const int node : flow.order()) {
    const size_t phase = levels[node] / 2;
    by_level.resize(std::max(by_level.size(), phase + 1));
    (levels[node] % 2 == 1 ? by_level[phase].taken : by_level[phase].left).push_back(node);
  }
  std::vector<Phase> phases;
  for (Phase& phase : by_level) {
    phases.push_back({.left = std::move(phase.left)});
    absl::flat_hash_set<std::string> foreign;
    for (const int node : phase.taken) {
      const std::vector<std::string> read = ForeignShapesRead(flow, levels, node);
      const bool was_full = foreign.size() >= kMostForeignShapes;
      if (was_full && !std::ranges::all_of(read, [&](auto& v) { return foreign.contains(v); })) {
        phases.emplace_back();
        foreign.clear();
      }
      foreign.insert(read.begin(), read.end());
      phases.back().taken.push_back(node);
    }
  }
  return phases;
}

Worth::Worth(const Dataflow& flow) : flow_(flow), weights_(flow.size()) {
  const std::vector<Source> sources = FindSources(flow);
  for (const int node : flow.order()) {
    if (sources[node] != Source::kData) continue;
    importer::VisitNodes(flow.node(node),
                         [&](const FileNode& inner) { weights_[node] += WeightOf(inner); });
  }
}

int64_t Worth::Of(std::span<const int> nodes) const {
  int64_t total = 0;
  for (const int node : nodes) total += weights_[node];
  return total;
}

std::vector<int> Worth::PartsThatPay(std::span<const int> nodes) const {
  absl::flat_hash_set<int> unvisited(nodes.begin(), nodes.end());
  absl::flat_hash_set<int> paying;
  for (const int start : nodes) {
    std::vector<int> part;
    const auto reach = [&](int node) {
      if (unvisited.erase(node) > 0) part.push_back(node);
    };
    reach(start);
    size_t next = 0;
    while (next < part.size()) {
      const int node = part[next++];
      for (const std::string& value : flow_.Reads(node)) {
        if (const auto producer = flow_.Producer(value)) reach(*producer);
      }
      for (const std::string& value : flow_.node(node).outputs) {
        std::ranges::for_each(flow_.Readers(value), reach);
      }
    }
    if (Of(part) >= kLeastThatPays) paying.insert(part.begin(), part.end());
  }
  std::vector<int> kept;
  std::ranges::copy_if(nodes, std::back_inserter(kept), [&](int n) { return paying.contains(n); });
  return kept;
}

}  // namespace whet::partition
