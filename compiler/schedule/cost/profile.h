// A stage summarised in numbers, at one size: all that the cost model needs, and quick to consult.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet {

// One number for each loop of a stage.
using PerLoop = absl::InlinedVector<double, 10>;

// The stage's store, or its reads of one tensor that are a fixed distance apart.
struct Access {
  // How one index moves with the loops.
  struct Dimension {
    double extent;
    double spread = 0;  // Between its least and greatest value within one iteration.
    absl::InlinedVector<std::pair<int, double>, 2> slopes;  // By loop.

    // The number of values it takes while each loop takes `cover` values.
    double Width(const PerLoop& cover) const;
  };
  static constexpr int64_t kIrregular = INT64_MAX;

  int producer = -1;  // The stage that writes the tensor; -1 for an operand.
  int packable = -1;  // In Contraction::packable.
  bool constant = false;
  bool store = false;
  bool in_reduction = false;
  int bytes = 0;      // Of an element.
  double copies = 1;  // Reads per element, on average.
  LoopSet loops = 0;
  LoopSet guard_loops = 0;  // Those in the conditions around it.
  std::vector<Dimension> dimensions;
  // In elements, by loop; or kIrregular. 1 also where that holds only within each whole vector, as
  // for blocked channels.
  std::vector<int64_t> strides;
};

// Arithmetic that is done once for each value of `loops`, in units of one addition.
struct Work {
  LoopSet loops;
  bool in_reduction;
  double cost;
};

struct StageProfile {
  Contraction contraction;
  PerLoop extents;  // At least 1.
  // By loop: 0 if its extent is fixed, and otherwise a number that divides it at every size.
  absl::InlinedVector<int64_t, 10> divisors;
  int lanes = 1;                      // In one of the target's vectors.
  std::vector<Access> accesses;       // The store is the last.
  std::vector<Work> work;             // Without the one operation that accumulates a term.
  std::optional<int> cut_axis;        // As in StageRules.
  std::map<double, double> segments;  // Along that axis: how many there are of each length.
  std::shared_ptr<const Attention> attention;  // As in StageRules.
  std::optional<PairedAxes> paired;            // If it has a Pairing.

  bool TakesPairs(const StageSchedule& schedule) const {
    return paired && paired->ArePairedBy(schedule);
  }
  int axis_count() const { return contraction.axis_count; }
  bool IsSymbolic(int loop) const { return divisors[loop] != 0; }
  bool HasSymbolicAxis() const {
    return std::any_of(divisors.begin(), divisors.begin() + axis_count(),
                       [](int64_t divisor) { return divisor != 0; });
  }
  int loop_count() const { return static_cast<int>(extents.size()); }
};

StageProfile ProfileStage(const Program& program, int position, const StageRules& rules,
                          const Sizes& sizes, const Target& target);

}  // namespace whet
