// The program under construction, and what is known about each of its tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/ir/model.h"
#include "compiler/onnx/shapes.h"

namespace whet::importer {

// A scale or a zero point: a vector that runs along `axis` of what it is applied to, or with no
// axis a tensor that broadcasts against it.
struct Parameter {
  Tensor tensor;
  std::optional<int> axis;

  Expr At(const Indices& at) const { return axis ? Load(tensor, {at[*axis]}) : Load(tensor, at); }
};

// (values - zero_point) * scale. The values are i8 or u8.
struct Quantized {
  Tensor values;
  Parameter scale;
  std::optional<Parameter> zero_point;  // On the same axis.

  void SetAxis(std::optional<int> axis) {
    scale.axis = axis;
    if (zero_point) zero_point->axis = axis;
  }
};

struct Facts {
  // The value of a constant operand.
  std::optional<Array> array;
  // The elements of a small stage, as FoldStage gives them.
  std::optional<std::vector<Expr>> elements;
  // Depends on none of the model's inputs.
  bool constant = false;
  // Depends on a constant that training may change, so its value must not become a literal.
  bool learned = false;
  // Depends on a quantised product, so it has lost far more than its last bit already.
  bool approximate = false;
  // The model asks for the rounding to f16 that this stage does.
  bool rounds = false;
  // Set if the tensor is the dequantised form of these integers.
  std::optional<Quantized> quantized;
  // The axes and body of a faster stage, for where the last bit does not matter.
  std::optional<Stage> shortcut;
};

// What the body of a loop knows of the symbol that counts its turns.
struct Turn {
  Extent symbol;
  std::optional<Extent> most_turns;  // The symbol is below this.
};

class SizeRules;

class Builder {
 public:
  // `rules` are what conditions.h works with. They outlive the builder.
  explicit Builder(Dimensions dimensions, SizeRules* rules = nullptr);

  const SymbolRanges& ranges() const { return ranges_; }
  const Dimensions& dimensions() const { return dimensions_; }
  SizeRules* rules() const { return rules_; }
  // REQUIRES: a condition that is checked before anything runs keeps `symbol` inside `range`.
  void Narrow(const std::string& symbol, Range range) {
    dimensions_.at(symbol).range = ranges_.at(symbol) = range;
  }

  // Says which of the file's nodes the stages and actions from now on come from.
  void SetNode(std::string name) { node_ = std::move(name); }
  const std::string& node() const { return node_; }

  // These three name the tensor `name`, with a suffix if that name is in use.
  absl::StatusOr<Tensor> AddInput(const std::string& name, Type type, const Shape& shape);
  Tensor AddConstant(const std::string& name, const Array& array, bool learned);
  // Casts the body to `type`. An empty stage's body is not called.
  absl::StatusOr<Tensor> AddStage(const std::string& name, Type type, const Shape& shape,
                                  const Body& body);

  // `tensor`, or a new operand for the same array if it is a constant that has been read before or
  // is among `others`.
  Tensor Use(const Tensor& tensor, const std::vector<std::optional<Tensor>>& others);

  // The reference stays valid. Nothing is known about a tensor that was not added.
  const Facts& facts(const Tensor& tensor) const;
  Facts& mutable_facts(const Tensor& tensor) { return entries_.at(tensor.name).facts; }
  // Null for an operand. Valid until the next stage is added.
  const Stage* Producer(const Tensor& tensor) const;
  std::optional<Expr> Known(const Tensor& tensor, int64_t offset) const;
  // The value of a tensor of one element, if it is known.
  std::optional<Expr> KnownSingle(const Tensor& tensor) const;

  // Narrows the range of test data for `tensor`. It applies to the operand that the tensor is, or
  // is a rearranged copy of.
  void LimitValues(const Tensor& tensor, Operand::Values values);

  // The flow. Actions go to the end of the innermost open block.

  // A new symbol, for an action to define unless `dimension` has a definition. Users see `name` in
  // messages, with a suffix if it is in use.
  Extent AddSymbol(const std::string& name, Dimension dimension);
  // Whether the extent is known only during a run.
  bool IsComputed(const Extent& extent) const;
  // Checks `condition` at this point of the run, or at its start if that comes to the same.
  void AddCondition(Condition condition);
  // A new symbol with the value of `tensor`, which has one integer or bool. A value outside the
  // range fails the run.
  absl::StatusOr<Extent> SizeFrom(const Tensor& tensor, const std::string& name,
                                  Dimension dimension);
  // The first elements of `tensor`, as a new operand. REQUIRES: it has that many.
  absl::StatusOr<Tensor> ViewOf(const Tensor& tensor, const std::string& name, const Shape& shape);
  // Adds the call, whose arguments may be any tensors and whose results' names are only hints.
  // Returns the results.
  absl::StatusOr<std::vector<Tensor>> Call(OpaqueCall call);
  // Numbers the model's streams of random values, from 0.
  int64_t NewStream() { return streams_++; }

  // The parts from which loops and branches are made.
  void OpenBlock();
  // A block that is then dropped leaves no trace in the model.
  Block CloseBlock();
  int depth() const { return static_cast<int>(blocks_.size()) - 1; }
  // `tensor` as a stage of this block may read it. One from an outer block is viewed there, so that
  // no pass moves its computation in here. Weights are read as they are, and so is what follows
  // from sizes unless a loop lies between.
  absl::StatusOr<Tensor> Capture(const Tensor& tensor);
  // The tensor of an outer block that Capture made `tensor` from, if it did.
  std::optional<Tensor> Uncaptured(const Tensor& tensor) const;
  // Says that the innermost block is the body of a loop.
  void SetTurn(Turn turn) { blocks_.back().turn = std::move(turn); }
  // Those of the loops that are open, outermost first.
  std::vector<Turn> Turns() const;
  // Keeps an extent under `key` until the innermost block is closed.
  void Remember(const std::string& key, Extent extent);
  std::optional<Extent> Recall(const std::string& key) const;
  // `tensor` as an action may read it. With `as_stage`, even an operand is copied.
  absl::StatusOr<Tensor> Export(const Tensor& tensor, bool as_stage = false);
  // An operand for an action to define.
  absl::StatusOr<Tensor> AddResult(const std::string& name, Type type, const Shape& shape);
  // REQUIRES: what it reads came from Export, and what it defines from AddResult and AddSymbol.
  void Add(Action action);

  // Keeps what `outputs` depend on, and every input. Nothing can be added afterwards.
  absl::StatusOr<Model> Finish(const std::vector<Tensor>& outputs);

 private:
  struct Entry {
    Facts facts;
    std::optional<size_t> stage;
    std::string source;  // The operand that every element comes from, if there is one.
    std::optional<Operand::Values> values;
    bool read = false;
    int depth = 0;       // Of the block that it was made in.
    std::string viewed;  // The tensor that it is a view of, if it is one.
  };
  struct Scope {
    Block block;
    absl::flat_hash_map<std::string, Tensor> captured;  // By the names that they have outside.
    absl::flat_hash_map<std::string, Extent> remembered;
    std::optional<Turn> turn;
  };

  absl::StatusOr<Tensor> AddView(const Tensor& tensor, const std::string& name, const Shape& shape,
                                 int depth);

  std::optional<Expr> Definition(const Tensor& tensor, const Indices& at) const;
  Program TakeShortcuts(Program program) const;
  absl::Status CheckShape(const Shape& shape) const;
  std::string UnusedName(const std::string& name);

  Dimensions dimensions_;
  SizeRules* rules_;
  SymbolRanges ranges_;
  std::set<std::string> computed_;  // Symbols.
  std::string node_;
  std::map<std::string, std::string> nodes_;
  std::vector<Condition> conditions_;
  std::vector<Scope> blocks_;  // The model's own comes first.
  std::vector<Tensor> inputs_;
  std::vector<Stage> stages_;
  absl::node_hash_map<std::string, Entry> entries_;
  absl::flat_hash_map<std::string, int> copies_;
  int64_t streams_ = 0;
};

}  // namespace whet::importer
