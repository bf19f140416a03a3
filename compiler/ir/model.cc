#include "compiler/ir/model.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace whet {
namespace {

using TensorNames = absl::flat_hash_set<std::string>;
using Origins = absl::flat_hash_map<std::string, std::vector<std::string>>;

TensorNames NamesOf(const std::vector<Tensor>& tensors) {
  TensorNames names;
  for (const Tensor& tensor : tensors) names.insert(tensor.name);
  return names;
}

// For each tensor that `action` defines, those that its values come from.
void AddOrigins(const Action& action, Origins& origins) {
  if (const auto* branch = std::get_if<Branch>(&action.what)) {
    for (size_t i = 0; i < branch->results.size(); ++i) {
      origins[branch->results[i].name] = {branch->arms[0].results[i].name,
                                          branch->arms[1].results[i].name};
    }
  } else if (const auto* loop = std::get_if<Loop>(&action.what)) {
    for (const auto& [initial, current, next, last] : loop->carried) {
      origins[current.name] = {initial.name, next.name};
      origins[last.name] = {initial.name, next.name};
    }
    for (const auto& scanned : loop->scanned) origins[scanned.slice.name] = {scanned.whole.name};
    for (const auto& each : loop->collected) origins[each.whole.name] = {each.piece.name};
  } else {
    const Footprint footprint = FootprintOf(action);
    for (const Tensor& defined : footprint.defines) {
      std::vector<std::string>& own = origins[defined.name];
      for (const Tensor& read : footprint.reads) own.push_back(read.name);
    }
  }
}

// Marks all that a model's outputs and conditions depend on.
class Liveness {
 public:
  explicit Liveness(const Model& model) : model_(model) {
    for (const Stage& stage : model.program.stages) stages_[stage.tensor.name] = &stage;
    AddBlock(model.flow, nullptr);
    for (const Operand& input : model.Inputs()) {
      for (const Extent& extent : input.tensor.shape) MarkSymbolsOf(extent);
    }
    for (const Condition& condition : model.conditions) {
      for (const std::string& symbol : FootprintOf(Action{condition}).symbols_read) {
        MarkSymbol(symbol);
      }
    }
    for (const Tensor& output : model.Outputs()) MarkTensor(output.name);
    while (!pending_stages_.empty() || !pending_actions_.empty()) Advance();
  }

  bool HasSymbol(const std::string& symbol) const { return symbols_.contains(symbol); }

  // The live actions of a block of the model.
  Block Keep(const Block& block) const {
    Block kept;
    for (const Action& action : block) {
      if (!actions_.contains(&action)) continue;
      Action& copy = kept.emplace_back(action);
      if (const auto* loop = std::get_if<Loop>(&action.what)) {
        std::get<Loop>(copy.what).body = Keep(loop->body);
      } else if (const auto* branch = std::get_if<Branch>(&action.what)) {
        for (const int arm : {0, 1}) {
          std::get<Branch>(copy.what).arms[arm].block = Keep(branch->arms[arm].block);
        }
      }
    }
    return kept;
  }

 private:
  void AddBlock(const Block& block, const Action* parent) {
    for (const Action& action : block) {
      parents_[&action] = parent;
      const Footprint footprint = FootprintOf(action);
      for (const Tensor& tensor : footprint.defines) tensor_definers_[tensor.name] = &action;
      for (const std::string& symbol : footprint.symbols_defined)
        symbol_definers_[symbol] = &action;
      if (std::holds_alternative<Condition>(action.what)) MarkAction(&action);
      if (const auto* loop = std::get_if<Loop>(&action.what)) AddBlock(loop->body, &action);
      if (const auto* branch = std::get_if<Branch>(&action.what)) {
        for (const Branch::Arm& arm : branch->arms) AddBlock(arm.block, &action);
      }
    }
  }

  void MarkAction(const Action* action) {
    if (action != nullptr && actions_.insert(action).second) pending_actions_.push_back(action);
  }

  void MarkTensor(const std::string& name) {
    if (!tensors_.insert(name).second) return;
    if (const auto stage = stages_.find(name); stage != stages_.end()) {
      pending_stages_.push_back(stage->second);
    } else if (const auto action = tensor_definers_.find(name); action != tensor_definers_.end()) {
      MarkAction(action->second);
    }
  }

  void MarkSymbol(const std::string& symbol) {
    if (!symbols_.insert(symbol).second) return;
    if (const auto action = symbol_definers_.find(symbol); action != symbol_definers_.end()) {
      MarkAction(action->second);
    }
    const auto dimension = model_.dimensions.find(symbol);
    if (dimension == model_.dimensions.end()) return;
    MarkSymbolsOf(dimension->second.definition.value_or(0));
  }

  void MarkSymbolsOf(const Extent& extent) {
    std::set<std::string> symbols;
    extent.CollectSymbols(symbols);
    for (const std::string& symbol : symbols) MarkSymbol(symbol);
  }

  void Advance() {
    if (!pending_stages_.empty()) {
      const Stage& stage = *pending_stages_.back();
      pending_stages_.pop_back();
      for (const Expr& read : Reads(stage.body)) MarkTensor(read->tensor.name);
      for (const std::string& symbol : Symbols({.stages = {stage}})) MarkSymbol(symbol);
      return;
    }
    const Action* action = pending_actions_.back();
    pending_actions_.pop_back();
    MarkAction(parents_.at(action));
    const Footprint footprint = FootprintOf(*action);
    for (const Tensor& read : footprint.reads) MarkTensor(read.name);
    for (const std::string& symbol : footprint.symbols_read) MarkSymbol(symbol);
    for (const std::string& symbol : footprint.symbols_defined) MarkSymbol(symbol);
  }

  const Model& model_;
  absl::flat_hash_map<std::string, const Stage*> stages_;
  absl::flat_hash_map<std::string, const Action*> tensor_definers_;
  absl::flat_hash_map<std::string, const Action*> symbol_definers_;
  absl::flat_hash_map<const Action*, const Action*> parents_;

  TensorNames tensors_;
  TensorNames symbols_;
  absl::flat_hash_set<const Action*> actions_;
  std::vector<const Stage*> pending_stages_;
  std::vector<const Action*> pending_actions_;
};

}  // namespace

SymbolRanges RangesOf(const Dimensions& dimensions) {
  SymbolRanges ranges;
  for (const auto& [name, dimension] : dimensions) ranges[name] = dimension.range;
  return ranges;
}

std::vector<Operand> Model::Inputs() const {
  const TensorNames defined = NamesOf(FootprintOf(flow).defines);
  std::vector<Operand> inputs;
  for (const Operand& operand : program.operands) {
    if (!operand.constant && !defined.contains(operand.tensor.name)) inputs.push_back(operand);
  }
  return inputs;
}

std::vector<Tensor> Model::Outputs() const {
  absl::flat_hash_map<std::string, const Tensor*> tensors;
  for (const Stage& stage : program.stages) tensors[stage.tensor.name] = &stage.tensor;
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < output_names.size(); ++i)
    outputs.push_back(*tensors.at(program.outputs[i]));
  return outputs;
}

std::set<std::string> Model::ComputedSymbols() const {
  std::set<std::string> computed = FootprintOf(flow).symbols_defined;
  const auto is_computed = [&](const std::string& symbol) { return computed.contains(symbol); };
  for (size_t known = 0; known < computed.size();) {
    known = computed.size();
    for (const auto& [name, dimension] : dimensions) {
      std::set<std::string> used;
      dimension.definition.value_or(0).CollectSymbols(used);
      if (std::ranges::any_of(used, is_computed)) computed.insert(name);
    }
  }
  return computed;
}

void NoteSources(Model& model) {
  Origins origins;
  VisitActions(model.flow, [&](const Action& action) { AddOrigins(action, origins); });
  const TensorNames outputs(model.program.outputs.begin(), model.program.outputs.end());
  for (Operand& operand : model.program.operands) {
    operand.sources.clear();
    std::vector<std::string> pending = {operand.tensor.name};
    TensorNames seen;
    while (!pending.empty()) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(name).second) continue;
      if (outputs.contains(name)) operand.sources.push_back(name);
      if (const auto found = origins.find(name); found != origins.end()) {
        pending.insert(pending.end(), found->second.begin(), found->second.end());
      }
    }
  }
}

Model RemoveDeadFlow(Model model) {
  const Liveness live(model);
  const TensorNames defined = NamesOf(FootprintOf(model.flow).defines);
  model.flow = live.Keep(model.flow);
  std::erase_if(model.dimensions, [&](const auto& entry) { return !live.HasSymbol(entry.first); });

  const Footprint footprint = FootprintOf(model.flow);
  const TensorNames still_defined = NamesOf(footprint.defines);
  const TensorNames still_read = NamesOf(footprint.reads);
  Program& program = model.program;
  std::erase_if(program.operands, [&](const Operand& operand) {
    return defined.contains(operand.tensor.name) && !still_defined.contains(operand.tensor.name);
  });
  const auto is_unread = [&](const std::string& name) { return !still_read.contains(name); };
  program.outputs.erase(std::remove_if(program.outputs.begin() + std::ssize(model.output_names),
                                       program.outputs.end(), is_unread),
                        program.outputs.end());
  program = RemoveDeadStages(std::move(program));
  return model;
}

}  // namespace whet
