#pragma once

#include "database/check.h"

namespace whet {

// This compiler's: a key is a valid program at its sizes, a target is spelled out, and a schedule
// is legal and is what its row says, unless an earlier code generator timed it.
const RecordRules& CompilerRules();

}  // namespace whet
