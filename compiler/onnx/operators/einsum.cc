// Einstein sums.
#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "compiler/onnx/operators/contraction.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

// A character for each axis. Those that "..." stands for are numbered from its end, downwards from
// just below 'A', so that they line up as broadcasting has it and sort before the letters.
using Labels = std::string;

absl::StatusOr<Labels> ParseLabels(std::string term, int ellipsis_axes) {
  const size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) term.erase(ellipsis, 3);
  if (!std::ranges::all_of(term, absl::ascii_isalpha)) return BadInput("the equation is malformed");
  for (int i = 0; ellipsis != std::string::npos && i < ellipsis_axes; ++i) {
    term.insert(ellipsis, 1, static_cast<char>('A' - 1 - i));
  }
  return term;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
  std::map<char, Extent> extents;
};

absl::StatusOr<Equation> ParseEquation(std::string text, const std::vector<Tensor>& inputs) {
  std::erase(text, ' ');
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != inputs.size()) return BadInput("the equation needs a term for each input");
  Equation equation;
  std::map<char, int> uses;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int rank = Rank(inputs[i]);
    const auto letters = static_cast<int>(std::ranges::count_if(terms[i], absl::ascii_isalpha));
    WHET_ASSIGN_OR_RETURN(const Labels labels, ParseLabels(terms[i], rank - letters));
    if (std::ssize(labels) != rank) return BadInput(Quoted(terms[i]), " is not of rank ", rank);
    for (int axis = 0; axis < rank; ++axis) {
      ++uses[labels[axis]];
      Extent& extent = equation.extents.emplace(labels[axis], 1).first->second;
      WHET_ASSIGN_OR_RETURN(const Shape common, Broadcast({extent}, {inputs[i].shape[axis]}));
      extent = common[0];
    }
    equation.inputs.push_back(labels);
  }
  for (const auto& [label, count] : uses) {
    if (label < 'A' || count == 1) equation.output += label;
  }
  if (sides.size() == 2) {
    const auto unnamed = std::ranges::count_if(equation.output, [](char c) { return c < 'A'; });
    WHET_ASSIGN_OR_RETURN(equation.output, ParseLabels(sides[1], static_cast<int>(unnamed)));
  }
  for (const char label : equation.output) {
    if (uses.erase(label) == 0)
      return BadInput("the equation's result repeats or makes up a label");
  }
  return equation;
}

// `order` has the labels of the result's `rank` axes, and then those that are summed over.
Contraction::Side EinsumSide(const Node& node, int position, const Labels& labels,
                             const Labels& order, size_t rank) {
  const Tensor& operand = node.input(position);
  Contraction::Side side{.element = [=](const Indices& at, const Indices& k) {
    const Indices all = Join(at, k);
    Indices element;
    for (const char label : labels) element.push_back(all[order.find(label)]);
    return Aligned(operand.shape, element);
  }};
  // Any axis that is kept will do for scales, so take the one that has them.
  const std::optional<Quantized>& quantized = node.builder().facts(operand).quantized;
  const std::optional<int> axis = quantized ? quantized->scale.axis : std::nullopt;
  if (axis && order.find(labels[*axis]) < rank) {
    side.free_axis = axis;
    side.result_axis = static_cast<int>(order.find(labels[*axis]));
  }
  return side;
}

absl::Status ImportEinsum(Node& node) {
  const std::vector<Tensor> inputs = node.inputs();
  WHET_ASSIGN_OR_RETURN(const Equation equation,
                        ParseEquation(node.Find<std::string>("equation").value_or("?"), inputs));
  Shape shape;
  for (const char label : equation.output) shape.push_back(equation.extents.at(label));
  Labels order = equation.output;
  Shape terms;
  for (const auto& [label, extent] : equation.extents) {
    if (order.find(label) != Labels::npos) continue;
    order += label;
    terms.push_back(extent);
  }
  std::vector<Contraction::Side> sides;
  sides.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    sides.push_back(EinsumSide(node, i, equation.inputs[i], order, shape.size()));
  }
  if (sides.size() == 2) {
    const Contraction product{shape, terms, sides[0], sides[1]};
    return node.Result(inputs[0].type, shape, Contract(node, product, inputs[0], inputs[1]));
  }
  return node.Result(inputs[0].type, shape, [&](const Indices& at) {
    return ReduceOver(Op::kSum, terms, [&](const Indices& k) {
      std::vector<Expr> factors;
      factors.reserve(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        factors.push_back(Load(inputs[i], sides[i].element(at, k)));
      }
      return Combine(factors, std::multiplies());
    });
  });
}

}  // namespace

std::vector<Operator> EinsumOperators() { return {{"Einsum", "N*", ImportEinsum}}; }

}  // namespace whet::importer
