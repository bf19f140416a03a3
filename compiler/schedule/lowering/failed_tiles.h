// On very sparse data, and with pruned weights, whole cache tiles fail Winograd's guard. Such a
// tile takes the plain form alone, and skips the transforms and their products.
#pragma once

#include <optional>

#include "compiler/schedule/lowering/lower.h"

namespace whet {

// The position of the nest that says which blocks of the pass's last nest fail, if that and all the
// nests between them can be skipped in a tile where every block does.
std::optional<size_t> DecidingTest(const Pass& pass);

}  // namespace whet
