// LSTM, GRU and RNN. Each direction is one dense layer over the whole sequence, for the input's
// product and the biases, and then a loop in which each turn adds the product of the hidden state
// and applies the gates. The directions take their loops one after the other, so that only one
// recurrent matrix at a time has to stay in the cache.
#include "compiler/onnx/operators/recurrent.h"

#include <utility>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/cells.h"
#include "compiler/onnx/control/loop_builder.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

// The positions of the inputs.
constexpr int kSequenceInput = 0;
constexpr int kInputWeights = 1;
constexpr int kRecurrentWeights = 2;
constexpr int kBiases = 3;
constexpr int kSequenceLengths = 4;
constexpr int kFirstInitialState = 5;
constexpr int kPeepholeWeights = 7;

struct RecurrentShapes {
  int directions = 1;
  bool reverse = false;  // Of the first direction. The second always is.
  bool batch_first = false;
  Extent length;
  Extent batch;
  Extent features;
  Extent hidden;

  // A position in the input, or in the initial or final states, which have a batch as it has.
  Indices At(const Index& outer, const Index& row, const Index& column) const {
    return batch_first ? Indices{row, outer, column} : Indices{outer, row, column};
  }
};

// Conforms the inputs to the shapes that it returns.
absl::StatusOr<RecurrentShapes> CheckRecurrentShapes(Node& node, const CellType& type) {
  for (const int input : {kSequenceInput, kInputWeights, kRecurrentWeights}) {
    WHET_RETURN_IF_ERROR(CheckRank(node.input(input), 3, 3));
  }
  const std::string_view direction =
      node.Choice("direction", {"forward", "reverse", "bidirectional"});
  const bool batch_first = node.Flag("layout");
  const Shape given = node.input(kSequenceInput).shape;
  RecurrentShapes shapes{.directions = direction == "bidirectional" ? 2 : 1,
                         .reverse = direction == "reverse",
                         .batch_first = batch_first,
                         .length = given[batch_first ? 1 : 0],
                         .batch = given[batch_first ? 0 : 1],
                         .features = node.input(kInputWeights).shape[2],
                         .hidden = node.input(kRecurrentWeights).shape[2]};
  if (const std::optional<int64_t> size = node.Find<int64_t>("hidden_size")) {
    WHET_ASSIGN_OR_RETURN(shapes.hidden, Agree(node, shapes.hidden, *size, "the hidden size"));
  }
  const Extent rows = type.gates * shapes.hidden;
  const Shape state = shapes.At(shapes.directions, shapes.batch, shapes.hidden);
  const std::vector<Shape> wanted = {shapes.At(shapes.length, shapes.batch, shapes.features),
                                     {shapes.directions, rows, shapes.features},
                                     {shapes.directions, rows, shapes.hidden},
                                     {shapes.directions, 2 * rows},
                                     {shapes.batch},
                                     state,
                                     state,
                                     {shapes.directions, 3 * shapes.hidden}};
  for (int input = 0; input < std::ssize(wanted); ++input) {
    if (!node.has_input(input)) continue;
    WHET_ASSIGN_OR_RETURN(const Tensor conformed, Conform(node, node.input(input), wanted[input]));
    node.ReplaceInput(input, conformed);
  }
  return shapes;
}

// What one direction gives.
struct RecurrentPass {
  Tensor outputs;              // [length, batch, hidden], if they are wanted.
  std::vector<Tensor> states;  // Each [batch, hidden].
};

class RecurrentImporter {
 public:
  RecurrentImporter(Node& node, const CellType& type, RecurrentShapes shapes,
                    GateProduct product = nullptr)
      : node_(node),
        type_(type),
        shapes_(std::move(shapes)),
        element_(Computed(node.input(kSequenceInput).type)),
        product_(std::move(product)) {}

  absl::Status Import() {
    WHET_ASSIGN_OR_RETURN(std::vector<Cell> cells, ReadCells(node_, type_, shapes_.directions));
    if (node_.has_input(kSequenceLengths)) running_ = Running();
    std::vector<RecurrentPass> passes;
    for (int direction = 0; direction < shapes_.directions; ++direction) {
      WHET_RETURN_IF_ERROR(SetWeights(direction, cells[direction]));
      WHET_ASSIGN_OR_RETURN(passes.emplace_back(), Pass(direction, cells[direction]));
    }
    return SetOutputs(passes);
  }

 private:
  // Whether each row of the batch has an element at each step. A length that the input is too short
  // for fails the run.
  Tensor Running() {
    const Tensor& lengths = node_.input(kSequenceLengths);
    const auto least = static_cast<double>(NumericBounds(shapes_.length, node_.ranges()).lowest);
    if (!node_.failed()) node_.builder().LimitValues(lengths, {0, least});
    return node_.Stage("running", Type::kBool, {shapes_.length, shapes_.batch},
                       [&](const Indices& at) {
                         const Var length("length", shapes_.length + 1);
                         return Lookup(length, Cast(Type::kI64, Read(lengths, {at[1]})),
                                       Binary(Op::kLt, IndexValue(at[0]), IndexValue(length)));
                       });
  }

  // `count` of the rows that an input has for one direction.
  absl::StatusOr<Tensor> Rows(int input, int direction, const Extent& first, const Extent& count) {
    const Tensor& all = node_.input(input);
    return Moved(node_, "weights", all, Replace(Part(all.shape, 1), 0, count),
                 [&](const Indices& at) { return Join({direction, first + at[0]}, Part(at, 1)); });
  }

  absl::Status SetWeights(int direction, Cell& cell) {
    cell.direction = direction;
    const Extent& hidden = shapes_.hidden;
    const Extent rows = type_.gates * hidden;
    const Extent first_rows = cell.resets_before_product ? rows - hidden : rows;
    WHET_ASSIGN_OR_RETURN(cell.recurrence, Rows(kRecurrentWeights, direction, 0, first_rows));
    if (cell.resets_before_product) {
      WHET_ASSIGN_OR_RETURN(cell.extra, Rows(kRecurrentWeights, direction, first_rows, hidden));
    } else if (cell.resets_after_product && node_.has_input(kBiases)) {
      WHET_ASSIGN_OR_RETURN(cell.extra, Rows(kBiases, direction, 2 * rows - hidden, hidden));
    } else if (node_.has_input(kPeepholeWeights)) {
      WHET_ASSIGN_OR_RETURN(cell.extra, Rows(kPeepholeWeights, direction, 0, 3 * hidden));
    }
    return absl::OkStatus();
  }

  // The input's product with both biases, but for one that a reset gate has to scale.
  absl::StatusOr<Tensor> Projected(int direction, const Cell& cell) {
    const Extent rows = type_.gates * shapes_.hidden;
    WHET_ASSIGN_OR_RETURN(const Tensor weights, Rows(kInputWeights, direction, 0, rows));
    std::optional<Tensor> bias;
    if (node_.has_input(kBiases)) {
      WHET_ASSIGN_OR_RETURN(const Tensor both, Rows(kBiases, direction, 0, 2 * rows));
      const Extent added = cell.resets_after_product ? rows - shapes_.hidden : rows;
      bias = node_.Stage("bias", element_, {rows}, [&](const Indices& at) {
        const Expr own = Load(both, at);
        return When({added - 1 - at[0]}, own + Load(both, {rows + at[0]}), own);
      });
    }
    WHET_ASSIGN_OR_RETURN(const Tensor x, Local(node_, node_.input(kSequenceInput)));
    if (product_) {
      WHET_ASSIGN_OR_RETURN(const Tensor sums, product_(x, kInputWeights, direction));
      return NewStage(node_, "projected", element_, {shapes_.length, shapes_.batch, rows},
                      [&](const Indices& at) {
                        const Expr sum = Load(sums, shapes_.At(at[0], at[1], at[2]));
                        return bias ? sum + Load(*bias, {at[2]}) : sum;
                      });
    }
    return NewStage(
        node_, "projected", element_, {shapes_.length, shapes_.batch, rows},
        [&](const Indices& at) {
          const Expr sum = ReduceOver(Op::kSum, {shapes_.features}, [&](const Indices& k) {
            return Load(x, shapes_.At(at[0], at[1], k[0])) * Load(weights, {at[2], k[0]});
          });
          return bias ? sum + Load(*bias, {at[2]}) : sum;
        });
  }

  std::vector<Tensor> InitialStates(int direction) {
    std::vector<Tensor> states;
    for (int input = kFirstInitialState; input < kFirstInitialState + type_.states; ++input) {
      states.push_back(
          node_.Stage("initial", element_, {shapes_.batch, shapes_.hidden}, [&](const Indices& at) {
            if (!node_.has_input(input)) return Literal(element_, 0);
            return Load(node_.input(input), shapes_.At(direction, at[0], at[1]));
          }));
    }
    return states;
  }

  // One step. `slices` are those of the projected input and, if there is one, of `running_`.
  absl::StatusOr<RecurrentPass> Step(Cell cell, const std::vector<Tensor>& slices,
                                     const std::vector<Tensor>& states) {
    WHET_ASSIGN_OR_RETURN(cell.recurrence, Local(node_, cell.recurrence));
    if (cell.extra) {
      WHET_ASSIGN_OR_RETURN(cell.extra, Local(node_, *cell.extra));
    }
    if (product_) {
      WHET_ASSIGN_OR_RETURN(cell.product, product_(states[0], kRecurrentWeights, cell.direction));
    }
    RecurrentPass step{.states = type_.step(node_, cell, slices[0], states)};
    step.outputs = step.states[0];
    if (!running_) return step;
    const auto if_running = [&](const Tensor& fresh, const std::optional<Tensor>& kept) {
      return node_.Stage("masked", element_, fresh.shape, [&](const Indices& at) {
        return Select(Read(slices[1], {at[0]}), Read(fresh, at),
                      kept ? Read(*kept, at) : Literal(element_, 0));
      });
    };
    step.outputs = if_running(step.outputs, std::nullopt);
    for (size_t i = 0; i < states.size(); ++i) {
      step.states[i] = if_running(step.states[i], states[i]);
    }
    return step;
  }

  absl::StatusOr<RecurrentPass> Pass(int direction, const Cell& cell) {
    const bool reverse = shapes_.reverse || direction == 1;
    LoopHead head{.most_turns = shapes_.length, .initial = InitialStates(direction)};
    WHET_ASSIGN_OR_RETURN(const Tensor projected, Projected(direction, cell));
    head.scanned.push_back({.whole = projected, .reverse = reverse});
    if (running_) head.scanned.push_back({.whole = *running_, .reverse = reverse});
    return shapes_.length == 1 ? OnlyStep(cell, head) : AllSteps(cell, head, reverse);
  }

  absl::StatusOr<RecurrentPass> OnlyStep(const Cell& cell, const LoopHead& head) {
    std::vector<Tensor> slices;
    for (const Loop::Scanned& scanned : head.scanned) {
      WHET_ASSIGN_OR_RETURN(slices.emplace_back(),
                            Moved(node_, "slice", scanned.whole, Part(scanned.whole.shape, 1),
                                  [](const Indices& at) { return Join({0}, at); }));
    }
    WHET_ASSIGN_OR_RETURN(RecurrentPass pass, Step(cell, slices, head.initial));
    WHET_ASSIGN_OR_RETURN(pass.outputs,
                          Moved(node_, "all", pass.outputs, Join({1}, pass.outputs.shape),
                                [](const Indices& at) { return Part(at, 1); }));
    return pass;
  }

  absl::StatusOr<RecurrentPass> AllSteps(const Cell& cell, const LoopHead& head, bool reverse) {
    LoopBuilder loop(node_);
    WHET_RETURN_IF_ERROR(loop.Begin(head));
    std::vector<Tensor> slices = {loop.slice(0)};
    if (running_) slices.push_back(loop.slice(1));
    std::vector<Tensor> states(type_.states);
    for (int i = 0; i < type_.states; ++i) states[i] = loop.current(i);
    WHET_ASSIGN_OR_RETURN(RecurrentPass pass, Step(cell, slices, states));
    if (node_.wants_output(0)) WHET_RETURN_IF_ERROR(loop.Stack(pass.outputs, reverse).status());
    WHET_RETURN_IF_ERROR(loop.End(pass.states));
    if (node_.wants_output(0)) pass.outputs = loop.whole(0);
    for (int i = 0; i < type_.states; ++i) pass.states[i] = loop.last(i);
    return pass;
  }

  absl::Status SetOutputs(const std::vector<RecurrentPass>& passes) {
    const Type type = node_.input(kSequenceInput).type;
    const auto chosen = [&](const Index& direction, const auto& value) {
      return passes.size() == 1 ? value(passes[0])
                                : When({-direction}, value(passes[0]), value(passes[1]));
    };
    const int rows = shapes_.batch_first ? 0 : 2;
    const Shape all = {shapes_.length, shapes_.directions, shapes_.hidden};
    WHET_RETURN_IF_ERROR(
        node_.Result(type, WithAxis(all, rows, shapes_.batch), [&](const Indices& at) {
          const Indices rest = WithoutAxis(at, rows);
          return chosen(rest[1], [&](const RecurrentPass& pass) {
            return Read(pass.outputs, {rest[0], at[rows], rest[2]});
          });
        }));
    for (int i = 0; i < type_.states; ++i) {
      const Body state = [&](const Indices& given) {
        const Indices at = shapes_.At(given[0], given[1], given[2]);
        Expr value = chosen(
            at[0], [&](const RecurrentPass& pass) { return Read(pass.states[i], Part(at, 1)); });
        if (!running_) return value;
        // As in ONNX Runtime, a row without elements ends as zeros, whatever its initial state.
        const Expr length = Read(node_.input(kSequenceLengths), {at[1]});
        return Select(Binary(Op::kLt, Like(length, 0), length), value, Like(value, 0));
      };
      WHET_RETURN_IF_ERROR(node_.Result(
          type, shapes_.At(shapes_.directions, shapes_.batch, shapes_.hidden), state, 1 + i));
    }
    return absl::OkStatus();
  }

  Node& node_;
  const CellType& type_;
  const RecurrentShapes shapes_;
  const Type element_;         // Of everything between the inputs and the outputs.
  const GateProduct product_;  // Null for the standard operators.
  std::optional<Tensor> running_;
};

auto Recurrence(CellType (*describe)()) {
  return [type = describe()](Node& node) -> absl::Status {
    WHET_ASSIGN_OR_RETURN(RecurrentShapes shapes, CheckRecurrentShapes(node, type));
    return RecurrentImporter(node, type, std::move(shapes)).Import();
  };
}

}  // namespace

absl::Status ImportLstmWithProducts(Node& node, GateProduct product) {
  const CellType type = LstmCell();
  WHET_ASSIGN_OR_RETURN(RecurrentShapes shapes, CheckRecurrentShapes(node, type));
  return RecurrentImporter(node, type, std::move(shapes), std::move(product)).Import();
}

std::vector<Operator> RecurrentOperators() {
  return {
      {"GRU", "FFF|FiF", Recurrence(GruCell)},
      {"LSTM", "FFF|FiFFF", Recurrence(LstmCell)},
      {"RNN", "FFF|FiF", Recurrence(RnnCell)},
  };
}

}  // namespace whet::importer
