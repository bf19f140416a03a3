// Lets the matrix products that another implementation leaves be taken in pairs; schedule/pairing.h
// says how, and when it pays.
#pragma once

#include <optional>

#include "compiler/schedule/implementations/implementation.h"

namespace whet {

// Gives each large product of f32 rows and constant weights scaled weights and a Pairing. The
// stages keep their number and their axes. Nothing if there is no such product.
std::optional<Rewritten> PairProducts(std::optional<Rewritten> rewritten);

template <Rewriter* Base>
std::optional<Rewritten> Paired(const Program& workload) {
  return PairProducts(Base(workload));
}

}  // namespace whet
