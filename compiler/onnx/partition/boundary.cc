#include "compiler/onnx/partition/boundary.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/sizes/extents.h"
#include "proto/status.h"

namespace whet::partition {

using importer::FileInput;

Boundary::Boundary(const Dataflow& flow) : flow_(flow) {
  importer::File declared;
  for (const FileInput& input : flow.file().inputs) {
    if (IsDeclaredWithRank(flow, input.name)) {
      declared.inputs.push_back(*flow.Declaration(input.name));
    }
  }
  for (const FileInput& input : importer::NamedInputs(declared, {})) {
    ValueFacts& facts = values_[input.name] = {.type = *input.type};
    for (const auto& [size, name] : input.shape.value_or(std::vector<importer::FileDimension>())) {
      facts.shape.push_back(size ? Extent(*size) : Index::Symbol(name));
      if (!size) given_.insert(name);
    }
  }
}

void Boundary::AddLeft(int node) {
  const importer::FileNode& description = flow_.node(node);
  const ValueFacts* like = KeepsShape(description) ? Find(description.inputs[0]) : nullptr;
  for (const std::string& value : description.outputs) {
    const FileInput* declared = flow_.Declaration(value);
    if (declared == nullptr || !declared->type.ok()) continue;
    if (like != nullptr && value == description.outputs[0]) {
      values_[value] = {*declared->type, like->shape};
    } else if (declared->shape && IsDeclaredWithRank(flow_, value)) {
      ValueFacts& facts = values_[value] = {.type = *declared->type};
      for (const auto& [size, name] : *declared->shape) {
        facts.shape.push_back(NewSymbol(Cat(value, "_dim", facts.shape.size()),
                                        size ? size : AtTypicalSizes(Index::Symbol(name))));
      }
    }
  }
}

void Boundary::AddInferred(const Inferred& inferred) {
  Substitution renamed;
  for (const auto& [symbol, size] : inferred.typical_sizes) {
    if (!inferred.own_symbols.contains(symbol)) typical_.emplace(symbol, size);
  }
  for (const std::string& symbol : inferred.own_symbols) {
    const auto typical = inferred.typical_sizes.find(symbol);
    renamed.symbols[symbol] =
        NewSymbol(symbol, typical == inferred.typical_sizes.end() ? std::nullopt
                                                                  : std::optional(typical->second));
  }
  const auto rename = [&](Shape& extents) {
    for (Extent& extent : extents) extent = Substitute(extent, renamed);
  };
  for (const auto& [value, found] : inferred.values) {
    ValueFacts& facts = values_[value] = found;
    rename(facts.shape);
    if (facts.elements) rename(*facts.elements);
  }
}

const ValueFacts* Boundary::Find(const std::string& value) const {
  const auto found = values_.find(value);
  return found == values_.end() ? nullptr : &found->second;
}

Extent Boundary::SymbolFor(const Extent& formula, const std::string& value, size_t axis) {
  const auto [entry, fresh] = formulas_.try_emplace(formula);
  if (fresh) entry->second = NewSymbol(Cat(value, "_dim", axis), AtTypicalSizes(formula));
  return entry->second;
}

std::optional<int64_t> Boundary::TypicalSize(const std::string& symbol) const {
  return given_.contains(symbol) ? std::nullopt : AtTypicalSizes(Index::Symbol(symbol));
}

// Its name is one that --dim and formulas accept.
Extent Boundary::NewSymbol(const std::string& hint, std::optional<int64_t> typical) {
  std::string name = hint;
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  if (absl::ascii_isdigit(name[0])) name.insert(0, "_");
  while (given_.contains(name) || !made_up_.insert(name).second) name += Cat("_", made_up_.size());
  if (typical > 0 && typical <= kMaxOpenSize) typical_[name] = *typical;
  return Index::Symbol(name);
}

std::optional<int64_t> Boundary::AtTypicalSizes(const Extent& extent) const {
  const auto is_known = [&](const std::string& symbol) { return typical_.contains(symbol); };
  if (!std::ranges::all_of(importer::SymbolsIn(extent), is_known)) return std::nullopt;
  return extent.Evaluate(typical_);
}

bool IsDeclaredWithRank(const Dataflow& flow, const std::string& value) {
  const FileInput* declared = flow.Declaration(value);
  return declared != nullptr && declared->type.ok() && declared->shape &&
         std::ssize(*declared->shape) <= kMaxTensorRank;
}

}  // namespace whet::partition
