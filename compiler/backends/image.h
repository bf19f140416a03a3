// The source of a convolution or a pool, read through sliding windows.
#pragma once

#include <optional>
#include <vector>

#include "compiler/backends/layer.h"
#include "compiler/backends/view.h"

namespace whet::patterns {

// One dimension, read at output * stride + tap * dilation - before.
struct Window {
  Extent input;
  std::optional<Var> output;
  std::optional<Var> tap;  // Has a fixed extent.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
};

struct Image {
  // Takes the read's dimensions [begin, end) for windows, each with its own one of `outputs` and of
  // `taps`, or none. Fails unless the read is guarded against leaving those and nothing else.
  static std::optional<Image> Of(const GuardedRead& source, size_t begin, size_t end,
                                 const Vars& outputs, const Vars& taps);

  // Sets the operation's rank and windows.
  void AddTo(LibraryCall& call) const;

  std::vector<Window> windows;  // One to three.
  // The windows' variables, in their order.
  Vars outputs;
  Vars taps;
};

// Whether dimension `d` of the read is indexed by `var` alone, over all of its extent.
bool IsWholeDimension(const Expr& read, size_t d, const Var& var);

}  // namespace whet::patterns
