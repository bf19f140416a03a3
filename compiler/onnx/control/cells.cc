#include "compiler/onnx/control/cells.h"

#include <map>
#include <utility>

#include "absl/strings/ascii.h"

namespace whet::importer {
namespace {

struct Activation {
  Expr (*formula)(const Expr& x, const Expr& alpha, const Expr& beta);
  // The defaults of the parameters that it has.
  std::optional<float> alpha;
  std::optional<float> beta;
};

Expr AtLeastZero(const Expr& x) { return Binary(Op::kMax, x, Like(x, 0)); }

std::map<std::string, Activation> AllActivations() {
  using E = const Expr&;
  return {
      {"affine", {[](E x, E a, E b) { return x * a + b; }, 1, 0}},
      {"elu",
       {[](E x, E a, E) {
          return Select(Binary(Op::kLt, x, Like(x, 0)), Unary(Op::kExpm1, x) * a, x);
        },
        1}},
      {"hardsigmoid",
       {[](E x, E a, E b) { return Binary(Op::kMin, AtLeastZero(x * a + b), Like(x, 1)); }, 0.2F,
        0.5F}},
      {"leakyrelu",
       {[](E x, E a, E) { return Select(Binary(Op::kLt, x, Like(x, 0)), x * a, x); }, 0.01F}},
      {"relu", {[](E x, E, E) { return AtLeastZero(x); }}},
      {"scaledtanh", {[](E x, E a, E b) { return Unary(Op::kTanh, x * b) * a; }, 1, 1}},
      {"sigmoid",
       {[](E x, E, E) { return Like(x, 1) / (Like(x, 1) + Unary(Op::kExp, Unary(Op::kNeg, x))); }}},
      {"softplus", {[](E x, E, E) {
         const Expr small = Unary(Op::kExp, Unary(Op::kNeg, Unary(Op::kAbs, x)));
         return AtLeastZero(x) + Unary(Op::kLog1p, small);
       }}},
      {"softsign", {[](E x, E, E) { return x / (Like(x, 1) + Unary(Op::kAbs, x)); }}},
      {"tanh", {[](E x, E, E) { return Unary(Op::kTanh, x); }}},
      {"thresholdedrelu",
       {[](E x, E a, E) { return Select(Binary(Op::kLt, a, x), x, Like(x, 0)); }, 1}},
  };
}

// Hands out the values of an attribute in order, to the activations that have such a parameter.
class ActivationParameters {
 public:
  ActivationParameters(Node& node, const std::string& name)
      : values_(node.Find<std::vector<double>>(name).value_or(std::vector<double>())) {}

  double Next(const std::optional<float>& fallback) {
    return fallback && next_ < values_.size() ? values_[next_++] : fallback.value_or(0);
  }

 private:
  std::vector<double> values_;
  size_t next_ = 0;
};

// The activation at `position` of a gate, whose input is clipped first.
Expr Activated(const Cell& cell, int position, Expr x) {
  if (cell.clip) {
    x = Binary(Op::kMin, Binary(Op::kMax, x, Like(x, -*cell.clip)), Like(x, *cell.clip));
  }
  return cell.activations[position](x);
}

// The element at `at` of the product of `state` and the transposed `matrix`.
Expr RecurrentProduct(const Tensor& state, const Tensor& matrix, const Indices& at) {
  return ReduceOver(Op::kSum, {matrix.shape[1]}, [&](const Indices& k) {
    return Load(state, {at[0], k[0]}) * Load(matrix, {at[1], k[0]});
  });
}

// For as many gates as the recurrent matrix has rows for. The input's part is added by the stages
// that apply the gates, so the threads that share this one need nothing but the state.
Tensor GateProducts(Node& node, const Cell& cell, const Tensor& input, const Tensor& hidden) {
  if (cell.product) return *cell.product;
  return node.Stage(
      "gates", input.type, {input.shape[0], cell.recurrence.shape[0]},
      [&](const Indices& at) { return RecurrentProduct(hidden, cell.recurrence, at); });
}

std::vector<Tensor> RnnStep(Node& node, const Cell& cell, const Tensor& input,
                            const std::vector<Tensor>& states) {
  const Tensor products = GateProducts(node, cell, input, states[0]);
  return {node.Stage("hidden", input.type, states[0].shape, [&](const Indices& at) {
    return Activated(cell, 0, Read(products, at) + Read(input, at));
  })};
}

// The gates are in the order input, output, forget, cell. The first three have peepholes.
std::vector<Tensor> LstmStep(Node& node, const Cell& cell, const Tensor& input,
                             const std::vector<Tensor>& states) {
  const Shape& shape = states[0].shape;
  const Tensor products = GateProducts(node, cell, input, states[0]);
  const auto gate = [&](int position, const Tensor& peeped, const Indices& at) {
    const Index column = position * shape[1] + at[1];
    Expr sum = Load(products, {at[0], column}) + Read(input, {at[0], column});
    if (position == 3) return Activated(cell, 1, sum);
    if (cell.extra) sum = sum + Load(*cell.extra, {column}) * Read(peeped, at);
    return Activated(cell, 0, sum);
  };
  const Tensor memory = node.Stage("cell", input.type, shape, [&](const Indices& at) {
    const Expr in = gate(0, states[1], at);
    const Expr forget = cell.input_forget ? Like(in, 1) - in : gate(2, states[1], at);
    return forget * Read(states[1], at) + in * gate(3, states[1], at);
  });
  const Tensor hidden = node.Stage("hidden", input.type, shape, [&](const Indices& at) {
    return gate(1, memory, at) * cell.activations[2](Read(memory, at));
  });
  return {hidden, memory};
}

// The gates are in the order update, reset, hidden.
std::vector<Tensor> GruStep(Node& node, const Cell& cell, const Tensor& input,
                            const std::vector<Tensor>& states) {
  const Tensor& previous = states[0];
  const Shape& shape = previous.shape;
  const auto part = [&](const Tensor& gates, int position, const Indices& at) {
    return Read(gates, {at[0], position * shape[1] + at[1]});
  };
  const Tensor products = GateProducts(node, cell, input, previous);
  const auto gate = [&](int position, const Indices& at) {
    return Activated(cell, 0, part(products, position, at) + part(input, position, at));
  };
  Body recurrent = [&](const Indices& at) {
    const Expr product = part(products, 2, at);
    return gate(1, at) * (cell.extra ? product + Load(*cell.extra, {at[1]}) : product);
  };
  if (cell.resets_before_product && cell.extra) {
    const Tensor reset = node.Stage("reset", input.type, shape, [&](const Indices& at) {
      return gate(1, at) * Read(previous, at);
    });
    recurrent = [reset, matrix = *cell.extra](const Indices& at) {
      return RecurrentProduct(reset, matrix, at);
    };
  }
  return {node.Stage("hidden", input.type, shape, [&](const Indices& at) {
    const Expr update = gate(0, at);
    const Expr fresh = Activated(cell, 1, recurrent(at) + part(input, 2, at));
    return (Like(update, 1) - update) * fresh + update * Read(previous, at);
  })};
}

}  // namespace

CellType GruCell() { return {3, 1, {"Sigmoid", "Tanh"}, GruStep}; }
CellType LstmCell() { return {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep}; }
CellType RnnCell() { return {1, 1, {"Tanh"}, RnnStep}; }

absl::StatusOr<std::vector<Cell>> ReadCells(Node& node, const CellType& type, int directions) {
  Cell common{.clip = node.Find<double>("clip")};
  if (common.clip && !(*common.clip > 0)) return BadInput("clip must be positive");
  if (type.step == LstmStep) common.input_forget = node.Flag("input_forget");
  if (type.step == GruStep) {
    common.resets_after_product = node.Flag("linear_before_reset");
    common.resets_before_product = !common.resets_after_product;
  }
  const size_t each = type.default_activations.size();
  const auto given = node.Find<std::vector<std::string>>("activations");
  // The standard's default for RNN has both directions, whatever the node has.
  if (given && given->size() != each * directions && given->size() != 2 * each) {
    return BadInput("it needs ", each * directions, " activations, but has ", given->size());
  }
  static const std::map<std::string, Activation> kActivations = AllActivations();
  ActivationParameters alphas(node, "activation_alpha");
  ActivationParameters betas(node, "activation_beta");
  std::vector<Cell> cells(directions, common);
  for (size_t i = 0; i < each * directions; ++i) {
    const std::string& name = given ? (*given)[i] : type.default_activations[i % each];
    const auto found = kActivations.find(absl::AsciiStrToLower(name));
    if (found == kActivations.end()) return BadInput("there is no activation ", Quoted(name));
    const Activation& activation = found->second;
    cells[i / each].activations.emplace_back([formula = activation.formula,
                                              alpha = alphas.Next(activation.alpha),
                                              beta = betas.Next(activation.beta)](const Expr& x) {
      return formula(x, Like(x, alpha), Like(x, beta));
    });
  }
  return cells;
}

}  // namespace whet::importer
