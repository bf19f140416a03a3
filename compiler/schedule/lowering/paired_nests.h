// The loops that prepare the rows of a paired product. They run in the product's cache tiles, and a
// schedule says nothing about them.
#pragma once

#include <utility>
#include <vector>

#include "compiler/schedule/implementations/paired_guard.h"
#include "compiler/schedule/lowering/regions.h"

namespace whet {

class PairedNests {
 public:
  // Requires a legal schedule that takes pairs.
  PairedNests(const Program& program, const Stage& stage, const Pairing& pairing,
              StageSchedule schedule);

  // The product's, with blocks that are whole groups of terms and whole vectors.
  const StageSchedule& schedule() const { return schedule_; }
  // The stages that come before the product, in order.
  std::vector<std::pair<Stage, StageSchedule>> RowStages(const Target& target) const;
  // Completes the nest that was made of the product with schedule(). Each copy of its inner loop's
  // body becomes a group of terms.
  void Complete(UnplacedNest& product) const;

 private:
  // What the tile adds for the term at `position`, which may be past the last row.
  Expr Element(Substitution position) const;
  Stage Copy() const;
  StageSchedule CopySchedule(const Target& target) const;

  const Stage& stage_;
  const Pairing& pairing_;
  const Contraction contraction_;
  const Var term_;
  const Expr data_;
  const PairedRows rows_;
  StageSchedule schedule_;
  const bool chained_;
  std::vector<int> axes_;   // That the data depend on.
  std::vector<int> tiled_;  // Those of them along which the register tile has several rows.
  const std::string name_;  // Of the copy.
};

}  // namespace whet
