// Turns extents into the runtime's formulas, each distinct one once.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/model.h"
#include "compiler/runtime/tables.h"

namespace whet {

// A symbol is one of `inputs`, or has a definition in `dimensions`, or else is a variable.
class FormulaTable {
 public:
  FormulaTable(const std::vector<std::string>& inputs, const Dimensions& dimensions);

  // Among the runtime's values.
  int32_t PositionOf(const Extent& extent);

  // The positions of the formulas so far that depend on a variable, rising.
  std::vector<int32_t> DependentsOf(int32_t variable) const;

  const std::vector<WhetFormula>& formulas() const { return formulas_; }

 private:
  int32_t Compute(const Extent& extent);
  int32_t Add(WhetFormula formula);

  const Dimensions& dimensions_;
  std::map<Extent, int32_t> positions_;
  std::vector<WhetFormula> formulas_;
  std::vector<std::vector<int32_t>> readers_;  // Of each value.
};

}  // namespace whet
