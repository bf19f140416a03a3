#include "compiler/graph/passes/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

struct StorageOrder {
  Tensor tensor;
  std::vector<int> axes;  // The original position of each, outermost first.
  int channels = 0;       // How many of the last are channels.
};
using StorageOrders = absl::flat_hash_map<std::string, StorageOrder>;

template <typename T>
std::vector<T> Permuted(const std::vector<T>& items, const std::vector<int>& order) {
  std::vector<T> permuted;
  for (const int position : order) permuted.push_back(items[position]);
  return permuted;
}

std::vector<int> SortedByRank(const std::vector<int>& ranks) {
  std::vector<int> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) { return ranks[axis]; });
  return order;
}

// The variables that index only the channels of the tensors read. Broadcast tensors are ignored.
std::set<Var> InheritedChannels(const Stage& stage, const NameSet& constants,
                                const StorageOrders& orders) {
  std::set<Var> channels;
  size_t widest = 0;
  for (const Expr& read : Reads(stage.body)) {
    const size_t width = VarsOf(read->indices).size();
    if (constants.contains(read->tensor.name) || width < widest) continue;
    if (width > widest) channels.clear();
    widest = width;
    if (const auto order = orders.find(read->tensor.name); order != orders.end()) {
      const auto border = read->indices.end() - order->second.channels;
      const std::set<Var> pixels = VarsOf({read->indices.begin(), border});
      for (const Var& var : VarsOf({border, read->indices.end()})) {
        if (!pixels.contains(var)) channels.insert(var);
      }
    }
  }
  return channels;
}

// For each axis of `tensor`, the innermost of the reader's loops that moves along it. Nothing if
// the reader is indifferent.
std::optional<std::vector<int>> ReaderRanks(const Stage& reader, const std::string& tensor,
                                            const NameSet& constants) {
  const std::vector<Expr> reads = Reads(reader.body);
  const auto read =
      std::ranges::find_if(reads, [&](const Expr& r) { return r->tensor.name == tensor; });
  const StageInfo info = AnalyzeStage(reader, constants);
  const std::vector<Index>& indices = (*read)->indices;
  if (!info.is_pointwise() && std::ranges::none_of(indices, IsIrregular)) return std::nullopt;
  std::vector<Var> loops = reader.axes;
  loops.insert(loops.end(), info.depth.begin(), info.depth.end());
  std::vector<int> ranks(indices.size(), -1);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    for (int loop = 0; loop < loops.size(); ++loop) {
      if (indices[axis].Uses(loops[loop])) ranks[axis] = loop;
    }
  }
  return ranks;
}

// The axes of `stage` that `reader`, if it is a convolution, sums over as channels.
std::set<Var> SummedChannels(const Stage& stage, const Stage& reader, const NameSet& constants) {
  const StageInfo info = AnalyzeStage(reader, constants);
  std::set<Var> channels;
  if (info.role != StageInfo::Role::kWeighted || info.window.empty()) return channels;
  for (const Expr& read : Reads(reader.body)) {
    if (read->tensor.name != stage.tensor.name) continue;
    for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
      if (UsesAny(read->indices[axis], info.depth)) channels.insert(stage.axes[axis]);
    }
  }
  return channels;
}

StorageOrder ChannelsLast(const Stage& stage, const std::set<Var>& channels) {
  std::vector<int> ranks;
  for (const Var& axis : stage.axes) ranks.push_back(channels.contains(axis) ? 1 : 0);
  return {.axes = SortedByRank(ranks), .channels = std::reduce(ranks.begin(), ranks.end())};
}

}  // namespace

Program ChooseLayouts(Program program) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  const auto readers = ReadersOf(program);
  const std::vector<bool> small = SmallStages(program);
  StorageOrders orders;
  for (Stage& stage : program.stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
      const auto order = orders.find(read->tensor.name);
      if (order == orders.end()) return read;
      return Read(order->second.tensor, Permuted(read->indices, order->second.axes));
    });
    const std::string& name = stage.tensor.name;
    if (outputs.contains(name) || constants.contains(name) || !readers.contains(name)) continue;
    const StageInfo info = AnalyzeStage(stage, constants);
    StorageOrder order;
    if (info.role == StageInfo::Role::kProduct) {
      const int reader = readers.at(name).back();
      if (!small[reader]) continue;
      const auto ranks = ReaderRanks(program.stages[reader], name, constants);
      if (!ranks) continue;
      order.axes = SortedByRank(*ranks);
    } else if (info.role == StageInfo::Role::kWeighted) {
      order = ChannelsLast(stage, {info.channels.begin(), info.channels.end()});
    } else {
      std::set<Var> channels = InheritedChannels(stage, constants, orders);
      for (const int reader : std::views::reverse(readers.at(name))) {
        if (!channels.empty() || stage.tensor.type != Type::kU8) break;
        if (small[reader]) channels = SummedChannels(stage, program.stages[reader], constants);
      }
      order = ChannelsLast(stage, channels);
    }
    stage.axes = Permuted(stage.axes, order.axes);
    stage.tensor.shape = ExtentsOf(stage.axes);
    order.tensor = stage.tensor;
    orders.emplace(name, std::move(order));
  }
  return program;
}

}  // namespace whet
