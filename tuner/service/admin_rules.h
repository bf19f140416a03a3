#pragma once

#include "database/check.h"

namespace whet {

// This compiler's rules. A key must be a valid program at its sizes, and a target spelled out. A
// schedule must be legal and match its row, unless an earlier code generator timed it.
const RecordRules& CompilerRules();

}  // namespace whet
