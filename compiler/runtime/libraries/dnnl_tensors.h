// Describes an operation's tensors to oneDNN.
#pragma once

#include "compiler/runtime/libraries/dnnl_api.h"

// The free ones leave the layout to the library.
enum WhetDnnlTensorId {
  kOurSource,
  kOurWeights,
  kOurBias,
  kOurResult,
  kFreeSource,
  kFreeWeights,
  kFreeResult,
  kDnnlTensorCount
};

// Fills `tensors`, by WhetDnnlTensorId. One that the operation lacks, or that the library cannot
// describe, is left as it was. Free each with WhetDnnlFreeTensor.
void WhetDnnlDescribe(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                      void** tensors);
