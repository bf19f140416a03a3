// The routines that an OpaqueCall may name. Each exists twice: in C for compiled models, in
// compiler/runtime/opaque, and as a reference that shares nothing with that.
//
// Each function here makes the call of one routine, with results named after `name`. Any extent may
// be 0. Where a routine orders floats, the two zeros are equal, and so are all NaNs, which come
// after infinity. A result whose length depends on values has the greatest length that it could
// need, and the last result, an i64 of rank 0, says how many of its rows mean something.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "compiler/ir/flow.h"

namespace whet {

// Routines compare and compute only f32, f64, i32 and i64. This is the one of them that is wide
// enough for `type`.
Type RoutineType(Type type);

struct Accumulation {
  int axis = 0;
  bool product = false;
  bool exclusive = false;  // Each total leaves out the element at its own position.
  bool reverse = false;
};
// Running totals of `x`, in its shape. Integers wrap. The error of a sum of floats does not grow
// with its length.
OpaqueCall AccumulateCall(const std::string& name, const Tensor& x, const Accumulation& how);

// The offsets of the true ones among the first `length` elements of `mask`, rising, as i64[length];
// and their count. REQUIRES: it has that many.
OpaqueCall CompactCall(const std::string& name, const Tensor& mask, const Extent& length);

// The first `bins` of the discrete Fourier transform of `signal`, as [..., bins, 2]. The signal is
// floats, [..., length, 1] if it is real and [..., length, 2] if it is complex. The inverse is
// divided by the length. REQUIRES: `bins` is at most the length.
OpaqueCall FourierCall(const std::string& name, const Tensor& signal, const Extent& bins,
                       bool inverse);

// Floats that are spread evenly over [0, 1). They are a function of the seed, the stream and
// WhetCall::state, which each call raises by 1. Without a seed, a state of 0 is first replaced by
// an arbitrary one. The reference always gives the values of state 0.
OpaqueCall RandomCall(const std::string& name, Type type, const Shape& shape,
                      std::optional<uint32_t> seed, int64_t stream);

enum class Merge : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };
// `data`, whose first `row_axes` axes number its rows, after row i of `updates` has been merged
// into row targets[i], for each i in order. The targets are i64, and one that is not a row fails
// the run. kMax and kMin keep NaN. kReplace takes elements of any type. It works in place.
OpaqueCall ScatterCall(const std::string& name, const Tensor& data, int row_axes,
                       const Tensor& targets, const Tensor& updates, Merge merge);

struct Suppression {
  Extent most;            // Boxes to keep in each class. At most as many as there are.
  bool centered = false;  // A box is its centre and its sides, and otherwise two opposite corners.
  bool filtered = false;  // Whether to drop the boxes that do not score above a threshold.
};
// Non-maximum suppression of `boxes`, f32[batches, n, 4], by `scores`, f32[batches, classes, n].
// `thresholds` is f32[2]: for overlaps, and for scores. In each class of each batch, boxes are
// taken from the highest score down, the first of equals first. One is kept unless it intersects a
// kept one, with an intersection over union above the threshold. Gives the batch, class and box of
// each that is kept, in that order, as i64[batches * classes * most, 3]; and their count.
OpaqueCall SuppressCall(const std::string& name, const Tensor& boxes, const Tensor& scores,
                        const Tensor& thresholds, const Suppression& how);

// The positions of the `k` largest or smallest along the last axis of `x`, best first and the first
// of equals first, as i64[..., k]. A `k` above the axis's length fails the run.
OpaqueCall TopKCall(const std::string& name, const Tensor& x, const Extent& k, bool largest);

// Groups the equal ones among the n rows of `x`, which its first `row_axes` axes number. The groups
// are in lexicographic order if `by_value`, and otherwise in that of their first rows. Gives three
// i64[n]: the first row of each group, its number of rows, and the group of each row; and the count
// of groups.
OpaqueCall UniqueCall(const std::string& name, const Tensor& x, int row_axes, bool by_value);

}  // namespace whet
