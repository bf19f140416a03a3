// What can be relied on of the values that pass between Whet and the runtime.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "compiler/ir/expr.h"
#include "compiler/onnx/partition/dataflow.h"

namespace whet::partition {

struct ValueFacts {
  Type type = Type::kF32;
  Shape shape;
  // For a scalar or a short list of i64 that follows from constants and shapes, its elements.
  std::optional<Shape> elements;
};

// What importing a piece has shown of its outputs, in terms of that import's symbols.
struct Inferred {
  std::map<std::string, ValueFacts> values;
  std::set<std::string> own_symbols;  // Those that are not dimensions of the piece's inputs.
  Sizes typical_sizes;
};

// A symbol in these facts means the same in every piece. Values must be added in an order in which
// they can be computed.
class Boundary {
 public:
  // Starts with the model's inputs.
  explicit Boundary(const Dataflow& flow);

  // Adds the outputs of a node that the runtime runs, as far as their ranks are known.
  void AddLeft(int node);
  void AddInferred(const Inferred& inferred);

  // Null if the type or the rank is not known.
  const ValueFacts* Find(const std::string& value) const;
  // A symbol that stands for `formula`, which is the extent of `axis` of `value`. Equal formulas
  // give one symbol.
  Extent SymbolFor(const Extent& formula, const std::string& value, size_t axis);
  // None for the dimensions of the model's inputs, which are the user's to describe.
  std::optional<int64_t> TypicalSize(const std::string& symbol) const;

 private:
  Extent NewSymbol(const std::string& hint, std::optional<int64_t> typical);
  std::optional<int64_t> AtTypicalSizes(const Extent& extent) const;

  const Dataflow& flow_;
  absl::node_hash_map<std::string, ValueFacts> values_;
  absl::flat_hash_set<std::string> given_;  // The dimensions of the model's inputs.
  absl::flat_hash_set<std::string> made_up_;
  std::map<Extent, Extent> formulas_;
  Sizes typical_;
};

// Whether the file gives the value a rank, and an element type that Whet has.
bool IsDeclaredWithRank(const Dataflow& flow, const std::string& value);

}  // namespace whet::partition
