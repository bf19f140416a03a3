#include "compiler/onnx/sizes/demand.h"

#include <utility>

#include "compiler/ir/definitions.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {

SizeRules& RulesOf(const Node& node) {
  SizeRules* rules = node.builder().rules();
  WHET_CHECK(rules != nullptr, "the builder has no rules for sizes");
  return *rules;
}

absl::Status Demand(Node& node, const Extent& slack, const std::string& requirement,
                    const std::string& refusal) {
  Builder& builder = node.builder();
  if (ProveNonNegative(slack, node.ranges())) return absl::OkStatus();
  if (slack.overflowed() || ProveNonNegative(-1 - slack, node.ranges())) return BadInput(refusal);
  const std::string key = Cat("condition ", slack.ToString());
  if (builder.Recall(key) == slack) return absl::OkStatus();
  const SizeRules::Verdict verdict = RulesOf(node).Solve(builder, slack);
  if (verdict == SizeRules::Verdict::kFails) {
    return BadInput(refusal, ", at every size that is allowed so far");
  }
  builder.Remember(key, slack);
  if (verdict == SizeRules::Verdict::kHolds) return absl::OkStatus();
  Condition condition{slack, {}, Cat(requirement, " for ", Escaped(node.name()))};
  for (const std::string& name : SymbolsIn(WithoutDefinitions(slack, builder.dimensions()))) {
    condition.subjects.emplace_back(name, Index::Symbol(name));
  }
  if (condition.subjects.empty()) condition.subjects.emplace_back(slack.ToString(), slack);
  builder.AddCondition(std::move(condition));
  return absl::OkStatus();
}

absl::Status DemandOf(Node& node, const Extent& slack, const Extent& extent, std::string_view what,
                      const std::string& wanted) {
  const std::optional<std::string> name = RulesOf(node).NameOf(node.builder(), extent);
  const bool alone = SymbolsIn(WithoutDefinitions(slack, node.builder().dimensions())).size() == 1;
  const std::string verb = name && alone ? "be" : Cat("make ", name.value_or(std::string(what)));
  return Demand(node, slack, Cat("must ", verb, " ", wanted),
                Cat(what, " must be ", wanted, ", and is ", Shown(node, extent)));
}

bool IsPlain(const Node& node, const Extent& extent) {
  return extent.is_constant() || RulesOf(node).NameOf(node.builder(), extent).has_value();
}

std::string Shown(const Node& node, const Extent& extent) {
  const Builder& builder = node.builder();
  return RulesOf(node)
      .NameOf(builder, extent)
      .value_or(WithoutDefinitions(extent, builder.dimensions()).ToString());
}

std::string AxisName(const Tensor& tensor, int axis) {
  return Cat("axis ", axis, " of ", Quoted(tensor.name));
}

}  // namespace whet::importer
