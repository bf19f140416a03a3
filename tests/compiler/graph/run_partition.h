#pragma once

#include <gtest/gtest.h>

#include "compiler/graph/partition.h"

namespace whet {

// Runs prepack and then each step through the reference evaluator, on ordinary and on hard data,
// and judges the outputs by `graph`. Each workload is parsed from its key and verified on its own.
testing::AssertionResult ComputesTheSame(const Program& graph, const Partition& partition,
                                         const Sizes& sizes = {});

}  // namespace whet
