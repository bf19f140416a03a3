// Loads and stores of one scalar or vector, whatever the pattern of its lanes' addresses.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/codegen/builder.h"
#include "compiler/ir/expr.h"

namespace whet {

struct Buffer {
  Value* base;                   // Where the element with all indices 0 is, or would be.
  std::optional<Shape> strides;  // In elements. Row-major if absent.
  bool padded = false;           // A whole vector may be read at any element.

  Index Offset(const Shape& shape, const std::vector<Index>& indices) const;
};
// By tensor name.
using Buffers = std::map<std::string, Buffer>;

// The vector that is being computed.
struct Lanes {
  int count = 1;
  std::optional<Var> lane;  // Defined as 0, 1, 2, ...
  Value* mask = nullptr;    // Null if all lanes are in use.
};

// How far apart the lanes of `offset` are, if they are evenly spaced. 0 if they are all the same.
std::optional<Index> LaneStride(const Builder& b, const Lanes& lanes, const Index& offset);
Index FirstLane(const Lanes& lanes, const Index& offset, const Index& stride);

// Reads elements of `type` that follow each other. `mask` may be null.
Value* LoadAdjacent(Builder& b, Value* address, Type type, int lanes, Value* mask);

// `offset` differs between lanes.
Value* LoadLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset);

void StoreLanes(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset,
                Value* value);

// Stores values[i] at `offset` + i, with one store for each lane. Takes up to kTransposedVectors
// values. The lanes in use are those in the range of the lane's variable.
void StoreTransposed(Builder& b, Value* base, Type type, const Lanes& lanes, const Index& offset,
                     std::vector<Value*> values);

}  // namespace whet
