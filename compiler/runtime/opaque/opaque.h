// The routines that no expression can stand for. Each is a WhetKernel whose arguments are those of
// its OpaqueCall and then the results, whose sizes are the call's, and whose `shared` memory is the
// workspace. compiler/ir/opaque.h says what they compute.
#pragma once

#include "compiler/runtime/call.h"

#ifdef __cplusplus
extern "C" {
#endif

void WhetOpaqueAccumulate(struct WhetCall* call);
void WhetOpaqueCompact(struct WhetCall* call);
void WhetOpaqueFourier(struct WhetCall* call);
void WhetOpaqueRandom(struct WhetCall* call);
void WhetOpaqueScatter(struct WhetCall* call);
void WhetOpaqueSuppress(struct WhetCall* call);
void WhetOpaqueTopK(struct WhetCall* call);
void WhetOpaqueUnique(struct WhetCall* call);

// The routine that an OpaqueCall names "TopK" has the symbol WhetOpaqueTopK. Returns that symbol's
// function, or null. Compiled models link to the symbols, and do not have this.
WhetKernel WhetFindOpaque(const char* routine);

#ifdef __cplusplus
}
#endif
