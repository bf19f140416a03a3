#pragma once

#include "compiler/codegen/nest.h"

namespace whet {

// One block of queries of a nest that is a whole attention. `new_head` says whether the keys and
// values differ from those of the thread's previous block, or there was none.
void EmitAttention(const Task& task, const Nest& nest, Value* new_head);

}  // namespace whet
