// Orders the instructions of a large tile without a reduction, such as Winograd's transforms, so
// that few values wait in registers.
//
// A tile is emitted element by element. A value that a later element also uses then waits for it,
// and a block of 6 by 6 spills more vectors than it stores. Stores are what such a tile is short
// of, while loads are cheap.
#pragma once

#include "absl/functional/function_ref.h"
#include "compiler/codegen/builder.h"

namespace whet {

// Reorders what `emit` emits, unless that branches. It must store nothing that it also loads.
void EmitWithFewRegisters(Builder& b, absl::FunctionRef<void()> emit);

}  // namespace whet
