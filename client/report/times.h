// The numbers in a report: what a plan's workloads take, measured where there is a record and
// estimated where there is none.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/driver/driver.h"
#include "client/report/peak.h"

namespace whet {

// Of any amount of work. Every member is a sum, so that timings can be added.
struct Timing {
  double us = 0;
  double estimated_us = 0;  // The part of `us` that no record gives.
  // With default schedules. Work for which that is not known counts as it does in `us`.
  double default_us = 0;
  double compared_us = 0;  // The part of `us` for which it is known.
  double operations = 0;
  double byte_operations = 0;   // Those of them that are in sums of integer products.
  double saved_operations = 0;  // Those of them that an implementation such as Winograd avoids.
  double peak_us = 0;           // What all would take at the machine's peak. 0 if that is unknown.

  void Add(const Timing& other, double times);
};

struct WorkloadTimes {
  int workload = 0;            // In Partition::workloads.
  Timing total;                // In one run of the model.
  std::vector<Timing> points;  // One call at each of WorkloadPlan::points.
};

// Steps that have something in common.
struct GroupTimes {
  std::string name;
  int steps = 0;
  Timing total;
};

struct SizeTimes {
  Sizes sizes;  // Of the model's dimensions.
  double weight = 0;
  Timing total;
};

// With ranges of sizes, all but `sizes` are means under the tuner's weights.
struct ModelTimes {
  Timing total;
  std::vector<WorkloadTimes> workloads;  // The slowest first.
  std::vector<GroupTimes> kinds;         // As in "conv 3x3". The slowest first.
  std::vector<GroupTimes> methods;       // As in "llvm winograd4". The slowest first.
  std::vector<SizeTimes> sizes;          // Empty for a model of one size.
};

// The backend and the implementation.
std::string ComputedBy(const Schedule& schedule);

ModelTimes TimesOf(const PlannedModel& planned, const std::optional<Peak>& peak);

}  // namespace whet
