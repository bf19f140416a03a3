// The program under construction, and what is known about each of its tensors.
#pragma once

#include <cstdint>
#include <optional>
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

class Builder {
 public:
  explicit Builder(const Dimensions& dimensions);

  const SymbolRanges& ranges() const { return ranges_; }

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

  // Keeps what `outputs` depend on, and every input. Nothing can be added afterwards.
  absl::StatusOr<Model> Finish(const std::vector<Tensor>& outputs);

 private:
  struct Entry {
    Facts facts;
    std::optional<size_t> stage;
    std::string source;  // The operand that every element comes from, if there is one.
    std::optional<Operand::Values> values;
    bool read = false;
  };

  std::optional<Expr> Definition(const Tensor& tensor, const Indices& at) const;
  Program TakeShortcuts(Program program) const;
  absl::Status CheckShape(const Shape& shape) const;
  std::string UnusedName(const std::string& name);

  SymbolRanges ranges_;
  std::vector<Tensor> inputs_;
  std::vector<Stage> stages_;
  absl::node_hash_map<std::string, Entry> entries_;
  absl::flat_hash_map<std::string, int> copies_;
};

}  // namespace whet::importer
