#include "compiler/graph/step_order.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace whet {
namespace {

// A point in the flow, from the outermost block in. Each level has a block, and the position of an
// action in it or of its end.
using Place = std::vector<std::pair<const Block*, size_t>>;

// The last place that comes before both, in a block that holds both.
Place BeforeBoth(Place a, const Place& b) {
  size_t levels = 1;
  while (levels < std::min(a.size(), b.size()) && a[levels].first == b[levels].first) ++levels;
  a.resize(levels);
  a.back().second = std::min(a.back().second, b[levels - 1].second);
  return a;
}

Place AtEndOf(const Block& block, Place outside) {
  outside.emplace_back(&block, block.size());
  return outside;
}

// Where each tensor is first needed.
class Needs {
 public:
  explicit Needs(const Partition& partition) : partition_(partition) {}

  std::optional<Place> Of(const std::string& tensor) const {
    const auto found = places_.find(tensor);
    return found == places_.end() ? std::nullopt : std::optional(found->second);
  }

  void Add(const std::string& tensor, const Place& place) {
    const auto [known, is_new] = places_.try_emplace(tensor, place);
    Place earlier = BeforeBoth(known->second, place);
    if (!is_new && earlier == known->second) return;
    known->second = std::move(earlier);
    const auto pieces = partition_.pieces.find(tensor);
    if (pieces == partition_.pieces.end()) return;
    for (const std::string& piece : pieces->second) Add(piece, place);
  }

  void AddBlock(const Block& block, Place place) {
    place.emplace_back(&block, 0);
    for (const Action& action : block) {
      AddAction(action, place);
      ++place.back().second;
    }
  }

 private:
  void AddAction(const Action& action, const Place& place) {
    if (const auto* branch = std::get_if<Branch>(&action.what)) {
      for (const Branch::Arm& arm : branch->arms) {
        AddBlock(arm.block, place);
        for (const Tensor& result : arm.results) Add(result.name, AtEndOf(arm.block, place));
      }
    } else if (const auto* loop = std::get_if<Loop>(&action.what)) {
      AddBlock(loop->body, place);
      const Place end = AtEndOf(loop->body, place);
      for (const Loop::Scanned& scanned : loop->scanned) Add(scanned.whole.name, place);
      for (const Loop::Carried& carried : loop->carried) {
        Add(carried.initial.name, place);
        Add(carried.next.name, end);
      }
      for (const Loop::Collected& collected : loop->collected) Add(collected.piece.name, end);
    } else {
      for (const Tensor& read : FootprintOf(action).reads) Add(read.name, place);
    }
  }

  const Partition& partition_;
  absl::flat_hash_map<std::string, Place> places_;
};

}  // namespace

StepOrder OrderSteps(const Partition& partition, const Block& flow,
                     const std::vector<std::string>& outputs) {
  const Place end = AtEndOf(flow, {});
  Needs needs(partition);
  needs.AddBlock(flow, {});
  for (const std::string& output : outputs) needs.Add(output, end);

  StepOrder order;
  for (int i = static_cast<int>(partition.steps.size()) - 1; i >= 0; --i) {
    const Step& step = partition.steps[i];
    const Program& workload = partition.workloads[step.workload].program;
    const Place place = needs.Of(step.tensors.at(workload.outputs.front())).value_or(end);
    for (const Operand& operand : workload.operands) {
      if (!operand.constant) needs.Add(step.tensors.at(operand.tensor.name), place);
    }
    const auto& [block, position] = place.back();
    (position < block->size() ? order.before[&(*block)[position]] : order.at_end[block])
        .push_back(i);
  }
  for (auto& [action, steps] : order.before) std::ranges::reverse(steps);
  for (auto& [block, steps] : order.at_end) std::ranges::reverse(steps);
  return order;
}

}  // namespace whet
