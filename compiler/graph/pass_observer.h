#pragma once

#include <functional>
#include <string_view>

#include "compiler/ir/program.h"

namespace whet {

// Is told the graph after each pass, in order, with the pass's name, as in "fold_scales". A pass
// that runs twice is reported twice. May be empty.
using PassObserver = std::function<void(std::string_view pass, const Program& graph)>;

}  // namespace whet
