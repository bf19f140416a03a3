#pragma once

#include <vector>

#include "compiler/graph/concatenation.h"
#include "compiler/graph/edit.h"
#include "compiler/graph/planning/alternatives.h"

namespace whet {

// A concatenation in one layout.
struct Join {
  Concatenation concatenation;
  Type type;
  int output;               // A form.
  std::vector<int> pieces;  // Forms, as in `concatenation`.
  Option option;            // Without its parts.
};

// Adds a kInPlace option for each join whose pieces can live inside it, and marks the forms that
// the other options need in one piece.
//
// A tensor can be stored in only one place, so the largest joins choose first. A smaller one whose
// pieces are already adjacent is then a range of the larger: all of a DenseNet block's
// concatenations share one buffer.
void AddInPlaceOptions(std::vector<Join> joins, FreshNames& names, Alternatives& alternatives);

}  // namespace whet
