// A few of oneDNN's primitives that run one after another. All is made ahead, so that a run only
// sets addresses. After a function returns false, the steps may only be cleared.
#pragma once

#include "compiler/runtime/libraries/dnnl_api.h"

// Copies of the source and of the addend, the operation itself, and a copy of the result.
enum { kMostDnnlSteps = 4, kMostDnnlArguments = 6, kInScratch = kWhetRoleCount };

// At an offset from the operand with this WhetRole, or from the start of scratch.
struct WhetDnnlPlace {
  int base;
  size_t offset;
};

struct WhetDnnlStep {
  void* primitive;
  int count;
  struct WhetDnnlArgument arguments[kMostDnnlArguments];
  struct WhetDnnlPlace places[kMostDnnlArguments];
};

// Starts as zeros but for `dnnl`.
struct WhetDnnlSteps {
  const struct WhetDnnl* dnnl;
  void* stream;
  int count;
  struct WhetDnnlStep list[kMostDnnlSteps];
  size_t scratch_bytes;
};

struct WhetDnnlPlace WhetDnnlReserve(struct WhetDnnlSteps* steps, size_t bytes);

// `choice` is from WhetDnnlChoose, and stays the caller's.
bool WhetDnnlAddStep(struct WhetDnnlSteps* steps, const void* choice, struct WhetDnnlPlace source,
                     struct WhetDnnlPlace result);
// Adds an argument to the last step.
bool WhetDnnlAddArgument(struct WhetDnnlSteps* steps, int role, const void* tensor,
                         struct WhetDnnlPlace place);
// A step that copies from one layout to another.
bool WhetDnnlAddCopy(struct WhetDnnlSteps* steps, const void* from, struct WhetDnnlPlace source,
                     const void* to, struct WhetDnnlPlace result);

// `bases` has one for each WhetRole, and then the scratch.
bool WhetDnnlRunSteps(const struct WhetDnnlSteps* steps, char* const* bases);

void WhetDnnlClearSteps(struct WhetDnnlSteps* steps);
