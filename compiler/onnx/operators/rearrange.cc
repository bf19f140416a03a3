#include "compiler/onnx/operators/rearrange.h"

#include <algorithm>
#include <set>

namespace whet::importer {
namespace {

Body ElementsOf(const Tensor& x, const Rearrangement& element) {
  return [&](const Indices& at) { return element(x, at, Literal(x.type, 0)); };
}

// `quantized` with the scales and zero points of its `axis` moved as its elements are, if they
// still run along one axis then.
std::optional<Quantized> FollowAxis(Node& node, Quantized quantized, int axis, const Shape& shape,
                                    const Rearrangement& element) {
  const Tensor& values = quantized.values;
  const Stage probe = MakeStage("", shape, [&](const Indices& at) {
    return element(values, Aligned(shape, at), Literal(values.type, 0));
  });
  const std::vector<Expr> reads = Reads(probe.body);
  const auto read = std::ranges::find(reads, values, [](const Expr& expr) { return expr->tensor; });
  if (read == reads.end()) return std::nullopt;
  const Index& source = (*read)->indices[axis];
  std::set<Var> used;
  source.CollectVars(used);
  if (used.size() > 1 || !ProveNonNegative(source, node.ranges()) ||
      !ProveNonNegative(values.shape[axis] - 1 - source, node.ranges())) {
    return std::nullopt;
  }
  const std::vector<Var> along(used.begin(), used.end());
  Shape length;
  quantized.SetAxis(std::nullopt);
  for (const Var& var : along) {
    const auto found = std::ranges::find(probe.axes, var);
    if (found == probe.axes.end()) return std::nullopt;  // The position is looked up.
    quantized.SetAxis(static_cast<int>(found - probe.axes.begin()));
    if (source == var && var.extent() == values.shape[axis]) return quantized;
    length = {var.extent()};
  }
  const auto move = [&](std::string_view role, Tensor& vector) {
    if (IsSingle(vector)) return;
    vector = node.Stage(role, vector.type, length, [&](const Indices& at) {
      return Read(vector,
                  {at.empty() ? source : Substitute(source, {.vars = {{along[0], at[0]}}})});
    });
  };
  move("scale", quantized.scale.tensor);
  if (quantized.zero_point) move("zero_point", quantized.zero_point->tensor);
  return quantized;
}

std::optional<Quantized> RearrangedIntegers(Node& node, const Tensor& x, const Shape& shape,
                                            const Rearrangement& element) {
  std::optional<Quantized> moved = node.builder().facts(x).quantized;
  if (!moved || IsEmpty(shape) || node.failed()) return std::nullopt;
  if (const std::optional<int> axis = moved->scale.axis) {
    moved = FollowAxis(node, *moved, *axis, shape, element);
    if (!moved) return std::nullopt;
  }
  const Tensor values = moved->values;
  const std::optional<Parameter> zero = moved->zero_point;
  moved->values = node.Stage("integers", values.type, shape, [&](const Indices& at) {
    return element(values, at, zero ? zero->At(at) : Literal(values.type, 0));
  });
  return moved;
}

}  // namespace

absl::Status RearrangedResult(Node& node, const Shape& shape, const Rearrangement& element,
                              int position) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(node.Result(x.type, shape, ElementsOf(x, element), position));
  if (node.wants_output(position)) {
    node.result_facts(position).quantized = RearrangedIntegers(node, x, shape, element);
  }
  return absl::OkStatus();
}

absl::Status MovedResult(Node& node, const Shape& shape, const IndexMap& source, Inside inside,
                         int position) {
  const auto element = [&](const Tensor& x, const Indices& at, const Expr& zero) {
    return inside == Inside::kAlways ? Read(x, source(at)) : GuardedRead(node, x, source(at), zero);
  };
  return RearrangedResult(node, shape, element, position);
}

bool DividesBySymbol(const Index& index) {
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->is_division() && !atom->b.is_constant()) return true;
      if (atom->has_operands() && (DividesBySymbol(atom->a) || DividesBySymbol(atom->b))) {
        return true;
      }
    }
  }
  return false;
}

Expr GuardedRead(const Node& node, const Tensor& x, const Indices& at, const Expr& zero) {
  Indices inside;
  Indices filled;
  for (size_t i = 0; i < at.size(); ++i) {
    inside.insert(inside.end(), {at[i], x.shape[i] - 1 - at[i]});
    filled.push_back(x.shape[i] - 1);
  }
  const auto proved = [&](const Index& slack) { return ProveNonNegative(slack, node.ranges()); };
  std::erase_if(inside, proved);
  std::erase_if(filled, proved);
  const Expr element = When(inside, Read(x, at), zero);
  return std::ranges::any_of(at, DividesBySymbol) ? When(filled, element, zero) : element;
}

Tensor RearrangedStage(Node& node, std::string_view role, const Tensor& x, const Shape& shape,
                       const Rearrangement& element) {
  Tensor stage = node.Stage(role, x.type, shape, ElementsOf(x, element));
  if (const std::optional<Quantized> integers = RearrangedIntegers(node, x, shape, element)) {
    node.builder().mutable_facts(stage).quantized = integers;
  }
  return stage;
}

}  // namespace whet::importer
