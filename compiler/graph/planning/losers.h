// The options that a plan did not choose, for people.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/graph/planning/alternatives.h"

namespace whet {

struct Loser {
  int option = 0;
  double own_us = 0;  // Of its step; 0 if it has none.
  // How much longer the whole model would take with it, conversions included. Below 0 if the
  // records favour it, but by too little or against a timing of the whole model. kUnavailable if
  // the steps that it needs around it were not measured.
  double extra_us = 0;
};

// The measured options that could stand in for `chosen`, which is in `cover`, the closest first.
// `options_us` is as from OptionTimes.
std::vector<Loser> LosersTo(const Alternatives& alternatives, std::span<const double> options_us,
                            const Cover& cover, int chosen);

// As in "dnnl, layout blocked, split up" or "no copy".
std::string DescribeOption(const Alternatives& alternatives, int option);

}  // namespace whet
