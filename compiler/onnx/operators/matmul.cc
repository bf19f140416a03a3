// Matrix products and Einstein sums.
#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "compiler/onnx/operators/contraction.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

// NumPy's matmul: stacks of matrices broadcast, and a vector adds no axis to the result.
absl::StatusOr<Contraction> MatrixProduct(const Tensor& a, const Tensor& b) {
  WHET_RETURN_IF_ERROR(CheckRank(a, 1));
  WHET_RETURN_IF_ERROR(CheckRank(b, 1));
  const Shape a_stack = Part(a.shape, 0, std::max(Rank(a) - 2, 0));
  const Shape b_stack = Part(b.shape, 0, std::max(Rank(b) - 2, 0));
  if (a.shape.back() != b.shape[b_stack.size()]) {
    return Mismatch("the inner dimensions", a.shape, b.shape);
  }
  Contraction product{.terms = {a.shape.back()}};
  WHET_ASSIGN_OR_RETURN(product.shape, Broadcast(a_stack, b_stack));
  const auto stacked = static_cast<int>(product.shape.size());
  const auto add_axis = [&](Contraction::Side& side, const Tensor& operand, int axis) {
    side.free_axis = axis;
    side.result_axis = static_cast<int>(product.shape.size());
    product.shape.push_back(operand.shape[axis]);
  };
  if (Rank(a) > 1) add_axis(product.left, a, Rank(a) - 2);
  if (Rank(b) > 1) add_axis(product.right, b, Rank(b) - 1);
  product.left.element = [=, row = product.left.result_axis](const Indices& at, const Indices& k) {
    return row ? Join(Aligned(a_stack, Part(at, 0, stacked)), {at[*row], k[0]}) : k;
  };
  product.right.element = [=, column = product.right.result_axis](const Indices& at,
                                                                  const Indices& k) {
    return column ? Join(Aligned(b_stack, Part(at, 0, stacked)), {k[0], at[*column]}) : k;
  };
  return product;
}

absl::Status ImportMatMul(Node& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(a, b));
  return node.Result(a.type, product.shape, Contract(node, product, a, b));
}

absl::Status ImportMatMulInteger(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(node.input(0), node.input(1)));
  return ImportIntegerContraction(node, product);
}

absl::Status ImportQLinearMatMul(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Contraction product, MatrixProduct(node.input(0), node.input(3)));
  return ImportQLinearContraction(node, product);
}

// A matrix whose axis `free` becomes axis `result` of the product.
Contraction::Side MatrixSide(int free, int result) {
  const auto element = [=](const Indices& at, const Indices& k) {
    return Replace({k[0], k[0]}, free, at[result]);
  };
  return {.element = element, .free_axis = free, .result_axis = result};
}

absl::Status ImportGemm(Node& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(a, 2, 2));
  WHET_RETURN_IF_ERROR(CheckRank(b, 2, 2));
  const int rows = node.Flag("transA") ? 1 : 0;
  const int columns = node.Flag("transB") ? 0 : 1;
  const double alpha = node.Real("alpha", 1);
  const double beta = node.Real("beta", 1);
  if (!IsFloat(a.type) && (alpha != std::floor(alpha) || beta != std::floor(beta))) {
    return BadInput("alpha and beta must be whole numbers for ", TypeName(a.type));
  }
  if (a.shape[1 - rows] != b.shape[1 - columns]) {
    return Mismatch("the inner dimensions", a.shape, b.shape);
  }
  const Contraction product{.shape = {a.shape[rows], b.shape[columns]},
                            .terms = {a.shape[1 - rows]},
                            .left = MatrixSide(rows, 0),
                            .right = MatrixSide(columns, 1)};
  if (node.has_input(2)) WHET_RETURN_IF_ERROR(CheckBroadcasts(node.input(2), product.shape));
  const Body sum = Contract(node, product, a, b);
  const auto times = [](const Expr& value, double factor) {
    return factor == 1 ? value : value * Like(value, factor);
  };
  return node.Result(a.type, product.shape, [&](const Indices& at) {
    const Expr scaled = times(sum(at), alpha);
    return node.has_input(2) && beta != 0 ? scaled + times(Load(node.input(2), at), beta) : scaled;
  });
}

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

std::vector<Operator> MatMulOperators() {
  return {
      {"Einsum", "N*", ImportEinsum},
      {"Gemm", "NN|N", ImportGemm},
      {"MatMul", "NN", ImportMatMul},
      {"MatMulInteger", "qq|qq", ImportMatMulInteger},
      {"QLinearMatMul", "qfqqfqfq", ImportQLinearMatMul},
  };
}

}  // namespace whet::importer
