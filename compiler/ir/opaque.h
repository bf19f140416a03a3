// The routines that an OpaqueCall may name. Each exists twice: in C for compiled models, in
// compiler/runtime/opaque, and as a reference that shares nothing with that.
#pragma once

#include "compiler/ir/flow.h"

namespace whet {}  // namespace whet
