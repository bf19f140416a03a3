#include "compiler/onnx/builder.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "compiler/ir/exactness.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/sizes/rules.h"
#include "compiler/onnx/widen.h"
#include "proto/status.h"

namespace whet::importer {

Builder::Builder(Dimensions dimensions, SizeRules* rules)
    : dimensions_(std::move(dimensions)),
      rules_(rules),
      ranges_(RangesOf(dimensions_)),
      blocks_(1) {}

absl::StatusOr<Tensor> Builder::AddInput(const std::string& name, Type type, const Shape& shape) {
  WHET_RETURN_IF_ERROR(CheckShape(shape));
  Tensor tensor{UnusedName(name), type, shape};
  entries_[tensor.name].source = tensor.name;
  inputs_.push_back(tensor);
  return tensor;
}

Tensor Builder::AddConstant(const std::string& name, const Array& array, bool learned) {
  Tensor tensor{UnusedName(name), array.type(), {array.shape().begin(), array.shape().end()}};
  entries_[tensor.name] = {.facts = {.array = array, .constant = true, .learned = learned},
                           .source = tensor.name};
  return tensor;
}

absl::StatusOr<Tensor> Builder::AddStage(const std::string& name, Type type, const Shape& shape,
                                         const Body& body) {
  WHET_RETURN_IF_ERROR(CheckShape(shape));
  Stage stage = MakeStage(UnusedName(name), shape, [&](const Indices& at) {
    return IsEmpty(shape) ? Literal(type, 0) : Cast(type, body(Aligned(shape, at)));
  });
  Entry entry{.facts = {.constant = true}, .stage = stages_.size(), .depth = depth()};
  for (const Expr& read : Reads(stage.body)) {
    Entry& operand = entries_.at(read->tensor.name);
    operand.read = true;
    entry.facts.constant &= operand.facts.constant;
    entry.facts.learned |= operand.facts.learned;
    entry.facts.approximate |= operand.facts.approximate;
  }
  const Expr& copied = stage.body->op == Op::kCast ? stage.body->operands[0] : stage.body;
  if (copied->op == Op::kRead) entry.source = entries_.at(copied->tensor.name).source;
  if (entry.facts.constant) {
    entry.facts.elements = FoldStage(
        stage, [this](const Tensor& tensor, const Indices& at) { return Definition(tensor, at); },
        ranges_);
  }
  entries_[stage.tensor.name] = std::move(entry);
  if (!node_.empty()) nodes_[stage.tensor.name] = node_;
  return stages_.emplace_back(std::move(stage)).tensor;
}

Tensor Builder::Use(const Tensor& tensor, const std::vector<std::optional<Tensor>>& others) {
  const Entry& entry = entries_.at(tensor.name);
  if (!entry.facts.array || (!entry.read && std::ranges::count(others, tensor) == 0)) return tensor;
  return AddConstant(tensor.name, *entry.facts.array, entry.facts.learned);
}

const Facts& Builder::facts(const Tensor& tensor) const {
  static const Facts kNothing;
  const auto entry = entries_.find(tensor.name);
  return entry == entries_.end() ? kNothing : entry->second.facts;
}

const Stage* Builder::Producer(const Tensor& tensor) const {
  const std::optional<size_t> stage = entries_.at(tensor.name).stage;
  return stage ? &stages_[*stage] : nullptr;
}

std::optional<Expr> Builder::Known(const Tensor& tensor, int64_t offset) const {
  const Facts& known = facts(tensor);
  if (offset < 0) return std::nullopt;
  if (known.elements && offset < std::ssize(*known.elements)) return (*known.elements)[offset];
  if (!known.array || offset >= known.array->size()) return std::nullopt;
  return IsFloat(tensor.type) ? Literal(tensor.type, known.array->GetReal(offset))
                              : IntegerLiteral(tensor.type, known.array->GetInteger(offset));
}

std::optional<Expr> Builder::KnownSingle(const Tensor& tensor) const {
  return IsSingle(tensor) ? Known(tensor, 0) : std::nullopt;
}

void Builder::LimitValues(const Tensor& tensor, Operand::Values values) {
  const std::string& source = entries_.at(tensor.name).source;
  if (source.empty()) return;
  std::optional<Operand::Values>& limits = entries_.at(source).values;
  if (limits) {
    values = {std::max(values.lowest, limits->lowest), std::min(values.highest, limits->highest)};
  }
  if (values.lowest <= values.highest) limits = values;
  if (const std::string& viewed = entries_.at(source).viewed; !viewed.empty()) {
    LimitValues({viewed}, values);
  }
}

absl::StatusOr<Model> Builder::Finish(const std::vector<Tensor>& outputs) {
  Model model;
  node_.clear();
  absl::flat_hash_set<std::string> listed;
  for (Tensor output : outputs) {
    if (Producer(output) == nullptr || listed.contains(output.name)) {
      const Tensor original = Use(output, {});
      WHET_ASSIGN_OR_RETURN(output,
                            AddStage(Cat(output.name, "/copy"), output.type, output.shape,
                                     [&](const Indices& at) { return Read(original, at); }));
    }
    listed.insert(output.name);
    model.program.outputs.push_back(output.name);
  }
  model.output_names = model.program.outputs;
  model.program.stages = std::move(stages_);
  model.dimensions = dimensions_;
  model.conditions = std::move(conditions_);
  model.flow = std::move(blocks_.front().block);
  model.nodes = std::move(nodes_);
  for (const Tensor& input : inputs_) {
    model.program.operands.push_back({input, false, entries_.at(input.name).values});
  }
  const Footprint footprint = FootprintOf(model.flow);
  for (const Tensor& result : footprint.defines) {
    model.program.operands.push_back({result, false, entries_.at(result.name).values});
  }
  for (const Tensor& read : footprint.reads) {
    const bool is_stage = entries_.at(read.name).stage.has_value();
    if (is_stage && listed.insert(read.name).second) model.program.outputs.push_back(read.name);
  }
  // A shortcut may read what the stage that it replaces does not, so it comes before any is
  // dropped.
  NoteSources(model);
  model.program = TakeShortcuts(std::move(model.program));
  model = RemoveDeadFlow(std::move(model));
  model.program = WidenHalves(std::move(model.program),
                              [this](const Tensor& tensor) { return facts(tensor).rounds; });

  for (const Stage& stage : model.program.stages) {
    for (const Expr& read : Reads(stage.body)) {
      const Entry& entry = entries_.at(read->tensor.name);
      if (entry.facts.array &&
          model.weights.emplace(read->tensor.name, *entry.facts.array).second) {
        model.program.operands.push_back({read->tensor, true, entry.values});
      }
    }
  }
  return model;
}

std::optional<Expr> Builder::Definition(const Tensor& tensor, const Indices& at) const {
  const Facts& known = facts(tensor);
  if (known.array || known.elements) {
    return Known(tensor, Flatten(at, tensor.shape).AsConstant().value_or(-1));
  }
  // One element of a long tensor may be needed, such as the last of a range of positions.
  return known.learned ? std::nullopt : std::optional(ElementAt(*Producer(tensor), at));
}

Program Builder::TakeShortcuts(Program program) const {
  const auto exactness = FindExactness(RemoveDeadStages(program));
  for (Stage& stage : program.stages) {
    const std::optional<Stage>& shortcut = facts(stage.tensor).shortcut;
    const auto live = exactness.find(stage.tensor.name);
    if (!shortcut || live == exactness.end() || live->second != Exactness::kFree) continue;
    stage = {stage.tensor, shortcut->axes, shortcut->body};
  }
  return program;
}

absl::Status Builder::CheckShape(const Shape& shape) const {
  WHET_RETURN_IF_ERROR(CheckRankLimit(shape));
  Extent most = 1;
  for (const Extent& extent : shape) {
    if (!IsTractable(extent)) return BadInput("a dimension is too large or too intricate");
    if (!ProveNonNegative(extent, ranges_)) {
      return BadInput("the shape ", Bracketed(shape), extent.is_constant() ? " has" : " may have",
                      " a negative dimension");
    }
    // Each run checks the sizes that have no bound.
    const Range range = NumericBounds(extent, ranges_);
    most = most * std::max<int64_t>(range.open() ? range.lowest : range.highest, 1);
  }
  // An import that has found new rules is only carried on to find more.
  const bool provisional = most.constant_term() > kMaxTensorElements / 4 && rules_ != nullptr &&
                           rules_->LowerCaps(*this, shape);
  if (most.constant_term() > kMaxTensorElements && !provisional) {
    return BadInput("the shape ", Bracketed(shape), " is over the limit of ", kMaxTensorElements,
                    " elements");
  }
  return absl::OkStatus();
}

std::string Builder::UnusedName(const std::string& name) {
  std::string unused = name;
  while (entries_.contains(unused)) unused = Cat(name, "#", ++copies_[name] + 1);
  return unused;
}

}  // namespace whet::importer
