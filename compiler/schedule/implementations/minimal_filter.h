// One dimension of a convolution by Winograd's minimal filtering: a few outputs at a time, as
//
//   Output(Input(window) * Weights(taps))
//
// with fewer products than outputs times taps. F(m, r) makes m outputs of r taps at stride 1 from
// m + r - 1 points, by interpolation (Toom and Cook). Rounding error grows fast with the points, so
// a long filter is cut into pieces, whose results are added. So is a strided one: the taps that lie
// a stride apart make a filter of stride 1.
//
// What Weights gives is stored in users' packed weights, so the points and their scales must stay.
#pragma once

#include <vector>

#include "compiler/ir/expr.h"

namespace whet {

class MinimalFilter {
 public:
  // Of f32. With at most four points in a piece, Input and Output take integers too, and Weights
  // makes halves of integers.
  using Line = std::vector<Expr>;

  static constexpr int kMostPointsInPiece = 12;

  // Requires outputs < points_in_piece <= kMostPointsInPiece.
  MinimalFilter(int outputs, int taps, int stride, int points_in_piece);

  // F(4, 3) as integer_filter.h has it.
  static MinimalFilter OnIntegers();

  // What the outputs are too large by.
  int scale() const { return scale_; }
  int outputs() const { return outputs_; }
  int taps() const { return taps_; }
  int stride() const { return stride_; }
  // The inputs that the outputs read.
  int window() const { return (outputs_ - 1) * stride_ + taps_; }
  int points() const;
  // The direct form's products over this one's.
  double saving() const { return static_cast<double>(outputs_ * taps_) / points(); }

  Line Input(const Line& window) const;
  Line Weights(const Line& taps) const;
  Line Output(const Line& products) const;

 private:
  // So many taps, a stride apart.
  struct Piece {
    int first;
    int taps;
  };

  int PointsOf(const Piece& piece) const { return outputs_ + piece.taps - 1; }
  Line Strided(const Line& line, int first, int count) const;

  int outputs_;
  int taps_;
  int stride_;
  int scale_ = 1;
  std::vector<Piece> pieces_;
};

}  // namespace whet
