// Divides a program's tensors into positions, such as the pixels of an image or the rows of a
// matrix. Part of the reference evaluator.
//
// A layer does the same at every position. So if its inputs repeat from one position to another,
// most of its results do too, and the evaluator computes each of those once (distinct.h).
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet::reference {

// For each dimension of a tensor, whether it counts positions. The others count what lies at a
// position, such as channels.
using PositionDims = std::vector<bool>;

// By tensor. The choice is a guess, on which only speed depends. Empty for a program that is too
// small to gain. Requires a program without symbols.
std::map<std::string, PositionDims> FindPositionDims(const Program& program);

// Where the elements of each position lie in a dense tensor, in runs of adjacent elements.
struct PositionLayout {
  PositionLayout(const std::vector<int64_t>& shape, const PositionDims& dims);

  std::vector<int64_t> starts = {0};  // Of each position, in row-major order.
  std::vector<int64_t> runs = {0};    // From the start of a position.
  int64_t run_length = 1;
};

// Gives each position p of `to` the elements of position sources[p] of `from`. The two may be the
// same array, if every position that is a source is its own.
void CopyPositions(const Array& from, const PositionLayout& from_layout,
                   const std::vector<int64_t>& sources, const Array& to,
                   const PositionLayout& to_layout);

}  // namespace whet::reference
