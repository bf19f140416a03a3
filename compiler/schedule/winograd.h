// Winograd's minimal filtering for 3x3 convolutions of stride 1 with constant f32 weights (Lavin
// and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
//
// An m x m block of outputs takes (m + 2)^2 multiplications per pair of channels, not 9 m^2: 2.25
// times fewer for m = 2, and 4 times for m = 4. The price is two transforms, more rounding error,
// and weights 1.8 or 4 times as large. So it stops paying on small images with many channels, where
// fetching the weights takes longer than using them.
#pragma once

#include <optional>

#include "compiler/schedule/implementation.h"

namespace whet {

std::optional<Rewritten> Winograd2(const Program& workload);
std::optional<Rewritten> Winograd4(const Program& workload);

}  // namespace whet
