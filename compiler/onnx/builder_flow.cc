// The part of Builder that makes a model's flow.
#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "compiler/onnx/builder.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// Whether a constant is computed from sizes, as a table of positions is, and so in each run.
bool FollowsSizes(const Builder& builder, const Tensor& constant) {
  std::vector<Tensor> pending = {constant};
  absl::flat_hash_set<std::string> seen;
  while (!pending.empty()) {
    const Stage* stage = builder.Producer(pending.back());
    pending.pop_back();
    if (stage == nullptr || !seen.insert(stage->tensor.name).second) continue;
    if (!Symbols({.stages = {*stage}}).empty()) return true;
    for (const Expr& read : Reads(stage->body)) pending.push_back(read->tensor);
  }
  return false;
}

}  // namespace

Extent Builder::AddSymbol(const std::string& name, Dimension dimension) {
  std::string unused = name;
  while (dimensions_.contains(unused)) unused = Cat(name, "#", ++copies_[name] + 1);
  if (!dimension.definition || IsComputed(*dimension.definition)) computed_.insert(unused);
  ranges_[unused] = dimension.range;
  dimensions_[unused] = std::move(dimension);
  return Index::Symbol(unused);
}

bool Builder::IsComputed(const Extent& extent) const {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  return std::ranges::any_of(symbols, [&](const std::string& s) { return computed_.contains(s); });
}

void Builder::AddCondition(Condition condition) {
  const auto computed = [&](const auto& subject) { return IsComputed(subject.second); };
  if (depth() > 0 || IsComputed(condition.slack) ||
      std::ranges::any_of(condition.subjects, computed)) {
    Add({std::move(condition)});
  } else if (std::ranges::count(conditions_, condition.slack, &Condition::slack) == 0) {
    conditions_.push_back(std::move(condition));
  }
}

absl::StatusOr<Extent> Builder::SizeFrom(const Tensor& tensor, const std::string& name,
                                         Dimension dimension) {
  WHET_ASSIGN_OR_RETURN(Tensor from, Capture(tensor));
  if (from.type != Type::kI64 && from.type != Type::kBool) {
    Expr value = Load(from, Indices(from.shape.size()));
    WHET_ASSIGN_OR_RETURN(from, AddStage(Cat(from.name, "/size"), Type::kI64, {},
                                         [&](const Indices&) { return value; }));
  }
  WHET_ASSIGN_OR_RETURN(from, Export(from));
  Extent size = AddSymbol(name, std::move(dimension));
  Add({ReadSize{from, size.AsAtom()->name}});
  return size;
}

absl::StatusOr<Tensor> Builder::ViewOf(const Tensor& tensor, const std::string& name,
                                       const Shape& shape) {
  WHET_ASSIGN_OR_RETURN(const Tensor captured, Capture(tensor));
  return AddView(captured, name, shape, depth());
}

absl::StatusOr<std::vector<Tensor>> Builder::Call(OpaqueCall call) {
  for (Tensor& argument : call.arguments) {
    WHET_ASSIGN_OR_RETURN(argument, Capture(argument));
    WHET_ASSIGN_OR_RETURN(argument, Export(argument));
  }
  for (Tensor& result : call.results) {
    WHET_ASSIGN_OR_RETURN(result, AddResult(result.name, result.type, result.shape));
  }
  std::vector<Tensor> results = call.results;
  Add({std::move(call)});
  return results;
}

void Builder::OpenBlock() { blocks_.emplace_back(); }

Block Builder::CloseBlock() {
  WHET_CHECK(depth() > 0, "no block is open");
  Block block = std::move(blocks_.back().block);
  blocks_.pop_back();
  return block;
}

absl::StatusOr<Tensor> Builder::Capture(const Tensor& tensor) {
  const Entry& entry = entries_.at(tensor.name);
  if (entry.depth >= depth()) return tensor;
  auto& captured = blocks_.back().captured;
  if (const auto known = captured.find(tensor.name); known != captured.end()) return known->second;
  if (entry.facts.constant) {
    const auto is_loop = [](const Scope& scope) { return scope.turn.has_value(); };
    const bool repeated = std::any_of(blocks_.begin() + entry.depth + 1, blocks_.end(), is_loop);
    if (!repeated || entry.facts.elements || !FollowsSizes(*this, tensor)) return tensor;
  }
  WHET_ASSIGN_OR_RETURN(const Tensor view,
                        AddView(tensor, Cat(tensor.name, "/captured"), tensor.shape, entry.depth));
  entries_.at(view.name).viewed = tensor.name;  // And not the copy that a constant is viewed in.
  return captured[tensor.name] = view;
}

std::optional<Tensor> Builder::Uncaptured(const Tensor& tensor) const {
  const std::string& viewed = entries_.at(tensor.name).viewed;
  const auto made_it = [&](const Scope& scope) {
    const auto found = scope.captured.find(viewed);
    return found != scope.captured.end() && found->second.name == tensor.name;
  };
  if (std::ranges::none_of(blocks_, made_it)) return std::nullopt;
  return Tensor{viewed, tensor.type, tensor.shape};
}

std::vector<Turn> Builder::Turns() const {
  std::vector<Turn> turns;
  for (const Scope& scope : blocks_) {
    if (scope.turn) turns.push_back(*scope.turn);
  }
  return turns;
}

void Builder::Remember(const std::string& key, Extent extent) {
  blocks_.back().remembered.insert_or_assign(key, std::move(extent));
}

std::optional<Extent> Builder::Recall(const std::string& key) const {
  for (const Scope& scope : std::views::reverse(blocks_)) {
    const auto found = scope.remembered.find(key);
    if (found != scope.remembered.end()) return found->second;
  }
  return std::nullopt;
}

absl::StatusOr<Tensor> Builder::Export(const Tensor& tensor, bool as_stage) {
  const Entry& entry = entries_.at(tensor.name);
  // Each run writes an output, so a constant that became one would no longer be prepacked.
  if (!entry.facts.constant && (entry.stage || !as_stage)) return tensor;
  const Tensor original = Use(tensor, {});
  return AddStage(Cat(tensor.name, "/copy"), tensor.type, tensor.shape,
                  [&](const Indices& at) { return Read(original, at); });
}

absl::StatusOr<Tensor> Builder::AddResult(const std::string& name, Type type, const Shape& shape) {
  WHET_RETURN_IF_ERROR(CheckShape(shape));
  Tensor tensor{UnusedName(name), type, shape};
  entries_[tensor.name] = {.source = tensor.name, .depth = depth()};
  return tensor;
}

void Builder::Add(Action action) {
  if (action.node.empty()) action.node = node_;
  blocks_.back().block.push_back(std::move(action));
}

absl::StatusOr<Tensor> Builder::AddView(const Tensor& tensor, const std::string& name,
                                        const Shape& shape, int depth) {
  WHET_ASSIGN_OR_RETURN(const Tensor from, Export(tensor));
  WHET_ASSIGN_OR_RETURN(Tensor to, AddResult(name, from.type, shape));
  Entry& entry = entries_.at(to.name);
  entry.viewed = from.name;
  entry.facts.approximate = facts(from).approximate;
  blocks_[depth].block.push_back({View{from, to}, node_});
  return to;
}

}  // namespace whet::importer
