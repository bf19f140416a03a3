// Keeps index arithmetic within 64 bits where sizes have no upper end.
#pragma once

#include "compiler/ir/model.h"

namespace whet::importer {

// Verify bounds every index for closed ranges. For open ones, each run checks that no size is over
// kMaxOpenSize and no tensor too large, which bounds the products of sizes that some shape has.
// This adds a Condition for each other product of the inputs' sizes that an index could overflow
// in. Models as exporters write them get none.
void GuardAgainstOverflow(Model& model);

}  // namespace whet::importer
