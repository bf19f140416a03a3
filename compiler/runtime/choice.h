// Which of a library's targets runs on a machine.
#pragma once

#include "compiler/runtime/cpu.h"
#include "compiler/runtime/tables.h"

#ifdef __cplusplus
extern "C" {
#endif

// Of `first` and those that follow it by `next`, the one with the best features that the host has.
// Among equals it is the one for the host's CPU model, then the one with the nearest caches, then
// the one with the most threads that can run at once, and then the earliest.
//
// If the host can run none, it is the one that lacks the fewest features.
const struct WhetTables* WhetChooseTarget(const struct WhetTables* first, uint64_t features,
                                          const struct WhetProcessor* host, int usable_cpus);

// The same for this machine. It looks at no more of the machine than the choice depends on.
const struct WhetTables* WhetChooseTargetHere(const struct WhetTables* first);

#ifdef __cplusplus
}
#endif
