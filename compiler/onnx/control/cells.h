// What one step of an LSTM, a GRU or an RNN computes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// The settings and weights of one direction.
struct Cell {
  std::vector<std::function<Expr(const Expr&)>> activations;
  std::optional<double> clip;
  bool input_forget = false;
  // A GRU has one of the two.
  bool resets_before_product = false;
  bool resets_after_product = false;
  // [gates * hidden, hidden], without the last gate if that is reset before its product.
  Tensor recurrence;
  // An LSTM's peepholes. For a GRU, that gate's matrix, or else its recurrent bias.
  std::optional<Tensor> extra;
  int direction = 0;
  // For an LSTM, this step's product of the hidden state and `recurrence`, if it is made elsewhere.
  std::optional<Tensor> product;
};

struct CellType {
  int gates;
  int states;  // The hidden state is the first.
  std::vector<std::string> default_activations;
  // The next states, each [batch, hidden]. `input` is [batch, gates * hidden], and has the biases.
  std::vector<Tensor> (*step)(Node& node, const Cell& cell, const Tensor& input,
                              const std::vector<Tensor>& states);
};

CellType GruCell();
CellType LstmCell();
CellType RnnCell();

// What the node's attributes say of each direction.
absl::StatusOr<std::vector<Cell>> ReadCells(Node& node, const CellType& type, int directions);

}  // namespace whet::importer
