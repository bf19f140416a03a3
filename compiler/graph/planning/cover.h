// Picks, among overlapping ways to compute a graph's tensors, the set that costs least.
//
// This is dynamic programming from the outputs back to the inputs. A state is what the options
// chosen so far still need, so a chain has a few states for each layout, and every branch that is
// open multiplies them. The result is exact while there are at most kMostCoverStates; beyond that
// the most promising go on. The time is linear in the length of the graph.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace whet {

inline constexpr size_t kMostCoverStates = 512;
// The cost of an option that may not be chosen.
inline constexpr double kUnavailable = std::numeric_limits<double>::infinity();

struct CoverProblem {
  // A tensor in one layout.
  struct Form {
    int tensor = 0;      // Rises from producers to readers.
    bool given = false;  // Needs no option: an input of the model.
  };
  // Makes one form from forms of earlier tensors. Or it converts: then its one input is another
  // form of the same tensor, which is not itself the result of a conversion.
  struct Option {
    int output = 0;
    std::vector<int> inputs;
    // Of those forms, the ones that it spreads over the rows of a wider tensor, and the ones that
    // it needs in one piece. No form of a cover is both.
    std::vector<int> strided;
    std::vector<int> dense;
  };

  bool Converts(const Option& option) const {
    return option.inputs.size() == 1 &&
           forms[option.inputs[0]].tensor == forms[option.output].tensor;
  }

  std::vector<Form> forms;
  std::vector<Option> options;
  std::vector<int> wanted;  // Forms.
};

// Positions of options, in an order in which they can run. They make each wanted form, and no form
// twice.
using Cover = std::vector<int>;

// `costs` has one for each option, none negative. Nothing if there is no cover. A pure function.
std::optional<Cover> CheapestCover(const CoverProblem& problem, std::span<const double> costs);

// Safe on any numbers.
bool IsCover(const CoverProblem& problem, const Cover& cover);

double CostOf(const Cover& cover, std::span<const double> costs);

}  // namespace whet
