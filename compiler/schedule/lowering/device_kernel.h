// A stage as one kernel on a GPU.
//
//   for each row                              `lanes` threads of a block work on it
//     for each of the `shared` reductions     each thread takes every `lanes`th term
//     for each element of the row             and every `lanes`th element
//
// With one lane a row is a single element, and any reduction is a plain loop in its thread.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "compiler/ir/program.h"
#include "compiler/schedule/ir_queries.h"

namespace whet {

inline constexpr int kWarpLanes = 32;

struct DeviceKernel {
  // The axes that count the rows, and those that count the elements of one.
  std::span<const Var> Outer() const { return std::span(stage.axes).first(row_axes); }
  std::span<const Var> Inner() const { return std::span(stage.axes).subspan(row_axes); }
  int RowsPerBlock() const { return block / lanes * unroll; }
  Extent Blocks() const { return CeilDiv(CountOf(Outer()), RowsPerBlock()); }

  // Its pointer parameters: the result, and then each other tensor that it reads.
  std::vector<Tensor> Tensors() const {
    std::vector<Tensor> tensors = {stage.tensor};
    for (const Expr& read : Reads(stage.body)) {
      if (std::ranges::count(tensors, read->tensor.name, &Tensor::name) > 0) continue;
      tensors.push_back(read->tensor);
    }
    return tensors;
  }

  Stage stage;  // With one lane, it may read its own tensor at the element that it writes.
  size_t row_axes = 0;
  // Nodes of the body that depend on the row alone. Each comes after those that it uses.
  std::vector<Expr> shared;
  int block = 0;   // Threads, in whole warps.
  int lanes = 1;   // A power of two up to a warp, or else the whole block.
  int unroll = 1;  // Rows that a thread loads before it stores any. Above 1 only with one lane.
};

}  // namespace whet
