// Einstein sums. One loop nest over all labels may take far longer than the job needs, so a label
// is summed over as soon as nothing else has it, and operands are multiplied in pairs.
#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/conditions.h"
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

  Shape ShapeOf(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(extents.at(label));
    return shape;
  }
};

absl::StatusOr<Equation> ParseEquation(Node& node) {
  const std::vector<Tensor> inputs = node.inputs();
  std::string text = node.Find<std::string>("equation").value_or("?");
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
      WHET_ASSIGN_OR_RETURN(const Shape common,
                            CommonShape(node, {extent}, {inputs[i].shape[axis]}));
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

// An operand, or the product of some. An axis of extent 1 is broadcast.
struct Labelled {
  Tensor tensor;
  Labels labels;
};

// `order` has the labels of the result's `rank` axes, and then those that are summed over.
Contraction::Side EinsumSide(const Node& node, const Labelled& operand, const Labels& order,
                             size_t rank) {
  const Labels& labels = operand.labels;
  Contraction::Side side{.element = [=](const Indices& at, const Indices& k) {
    const Indices all = Join(at, k);
    Indices element(labels.size());
    for (size_t i = 0; i < labels.size(); ++i) {
      if (operand.tensor.shape[i] != 1) element[i] = all[order.find(labels[i])];
    }
    return element;
  }};
  // Any axis that is kept will do for scales, so take the one that has them.
  const std::optional<Quantized>& quantized = node.builder().facts(operand.tensor).quantized;
  const std::optional<int> axis = quantized ? quantized->scale.axis : std::nullopt;
  if (axis && order.find(labels[*axis]) < rank) {
    side.free_axis = axis;
    side.result_axis = static_cast<int>(order.find(labels[*axis]));
  }
  return side;
}

// How many of the operands and the result vary along each label.
class LabelUses {
 public:
  void Add(const Labels& labels, int times = 1) {
    for (const char label : labels) counts_[label] += times;
  }

  // Those of `labels`, each once and in their order, that have more uses than it holds.
  Labels NeededElsewhere(const Labels& labels) const {
    Labels needed;
    for (const char label : labels) {
      if (counts_.at(label) > std::ranges::count(labels, label) &&
          needed.find(label) == Labels::npos) {
        needed += label;
      }
    }
    return needed;
  }

 private:
  std::map<char, int64_t> counts_;
};

// The labels of the axes that are not broadcast, of all the operands in turn.
Labels VaryingLabels(std::span<const Labelled> operands) {
  Labels labels;
  for (const Labelled& operand : operands) {
    for (size_t i = 0; i < operand.labels.size(); ++i) {
      if (operand.tensor.shape[i] != 1) labels += operand.labels[i];
    }
  }
  return labels;
}

Labels SortedLabels(Labels labels) {
  std::ranges::sort(labels);
  labels.erase(std::ranges::unique(labels).begin(), labels.end());
  return labels;
}

class PairwiseSum {
 public:
  PairwiseSum(Node& node, Equation equation) : node_(node), equation_(std::move(equation)) {}

  absl::Status Import() {
    std::vector<Labelled> operands;
    for (const Tensor& input : node_.inputs()) {
      const Labels& labels = equation_.inputs[operands.size()];
      WHET_ASSIGN_OR_RETURN(Tensor fitted, BroadcastTo(node_, input, equation_.ShapeOf(labels)));
      operands.push_back({std::move(fitted), labels});
    }
    uses_.Add(equation_.output + VaryingLabels(operands));
    if (operands.size() == 1) return node_.Forward(Multiply(operands, equation_.output).tensor);
    SumPrivateLabels(operands);
    while (operands.size() > kMostPlannedOperands) MultiplyLastByCheapest(operands);
    const std::vector<Subset> plan = Plan(operands);
    return node_.Forward(Follow(plan, plan.size() - 1, operands).tensor);
  }

 private:
  // The search for the best order takes 3 to the power of this many steps.
  static constexpr size_t kMostPlannedOperands = 8;
  // What a free size is taken to be, if its range allows.
  static constexpr int64_t kAssumedSize = 1024;

  // The best way to multiply some operands. Subsets are numbered by a bit for each operand.
  struct Subset {
    Labels labels;    // Of its product.
    double cost = 0;  // In multiplications.
    size_t left = 0;  // The part that is multiplied by the rest, or 0 for one operand.
  };

  // Of a loop over `loops` that gives a tensor with the labels `kept`.
  double Cost(const Labels& loops, const Labels& kept) const {
    double cost = std::ssize(kept) > kMaxTensorRank ? 1e100 : 1;
    for (const char label : SortedLabels(loops)) {
      const Range range = NumericBounds(equation_.extents.at(label), node_.ranges());
      cost *= static_cast<double>(std::min(std::max(kAssumedSize, range.lowest), range.highest));
    }
    return cost;
  }

  // The product of one or two operands, summed over every label that is not `kept`.
  Labelled Multiply(const std::vector<Labelled>& operands, const Labels& kept) {
    Labels summed = SortedLabels(VaryingLabels(operands));
    std::erase_if(summed, [&](char label) { return kept.find(label) != Labels::npos; });
    const Contraction product{equation_.ShapeOf(kept), equation_.ShapeOf(summed),
                              EinsumSide(node_, operands.front(), kept + summed, kept.size()),
                              EinsumSide(node_, operands.back(), kept + summed, kept.size())};
    const Tensor& first = operands[0].tensor;
    const Body alone = [&](const Indices& at) {
      return ReduceOver(Op::kSum, product.terms,
                        [&](const Indices& k) { return Load(first, product.left.element(at, k)); });
    };
    const Body body =
        operands.size() == 1 ? alone : Contract(node_, product, first, operands[1].tensor);
    const Labelled result{node_.Stage("product", first.type, product.shape, body), kept};
    uses_.Add(VaryingLabels(operands), -1);
    uses_.Add(VaryingLabels({&result, 1}));
    return result;
  }

  // Sums each operand over the labels that only it has. Two dequantised operands are left whole,
  // since their product is then taken in integers.
  void SumPrivateLabels(std::vector<Labelled>& operands) {
    const auto dequantized = [&](const Labelled& operand) {
      return node_.builder().facts(operand.tensor).quantized.has_value();
    };
    if (operands.size() == 2 && std::ranges::all_of(operands, dequantized)) return;
    for (Labelled& operand : operands) {
      const Labels own = VaryingLabels({&operand, 1});
      const Labels kept = uses_.NeededElsewhere(own);
      if (kept.size() < SortedLabels(own).size()) operand = Multiply({operand}, kept);
    }
  }

  void MultiplyLastByCheapest(std::vector<Labelled>& operands) {
    const Labelled last = operands.back();
    operands.pop_back();
    const auto labels_with = [&](const Labelled& other) {
      return VaryingLabels({&other, 1}) + VaryingLabels({&last, 1});
    };
    // The size of the result decides, since it enters the cost of every later product.
    Labelled& partner = *std::ranges::min_element(operands, {}, [&](const Labelled& other) {
      const Labels kept = uses_.NeededElsewhere(labels_with(other));
      return Cost(kept, kept) - Cost(other.labels, "");
    });
    partner = Multiply({partner, last}, uses_.NeededElsewhere(labels_with(partner)));
  }

  std::vector<Subset> Plan(const std::vector<Labelled>& operands) const {
    std::vector<Subset> plan(size_t{1} << operands.size());
    for (size_t set = 1; set < plan.size(); ++set) {
      Labels all;
      for (size_t i = 0; i < operands.size(); ++i) {
        if ((set >> i & 1) != 0) all += VaryingLabels({&operands[i], 1});
      }
      Subset& best = plan[set];
      best.labels = set + 1 == plan.size() ? equation_.output : uses_.NeededElsewhere(all);
      // The left part has the subset's first operand.
      for (size_t left = (set - 1) & set; left > 0; left = (left - 1) & set) {
        if (std::countr_zero(left) != std::countr_zero(set)) continue;
        const Subset& right = plan[set - left];
        const double cost =
            plan[left].cost + right.cost + Cost(plan[left].labels + right.labels, best.labels);
        if (best.left != 0 && cost >= best.cost) continue;
        best.cost = cost;
        best.left = left;
      }
    }
    return plan;
  }

  Labelled Follow(const std::vector<Subset>& plan, size_t set,
                  const std::vector<Labelled>& operands) {
    const size_t left = plan[set].left;
    if (left == 0) return operands[std::countr_zero(set)];
    return Multiply({Follow(plan, left, operands), Follow(plan, set - left, operands)},
                    plan[set].labels);
  }

  Node& node_;
  const Equation equation_;
  LabelUses uses_;
};

absl::Status ImportEinsum(Node& node) {
  WHET_ASSIGN_OR_RETURN(Equation equation, ParseEquation(node));
  return PairwiseSum(node, std::move(equation)).Import();
}

}  // namespace

std::vector<Operator> EinsumOperators() { return {{"Einsum", "N*", ImportEinsum}}; }

}  // namespace whet::importer
