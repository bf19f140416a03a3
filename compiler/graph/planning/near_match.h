// What a workload can borrow when it has no record of its own.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/graph/planning/plan.h"

namespace whet {

// Ranks records by how well their schedules should carry over, and describes how they differ.
// Parses each key once, so one object should serve a whole plan.
class NearMatches {
 public:
  explicit NearMatches(const Target& target);

  // Nearest first; equally near records keep their order. Those that make no sense are left out.
  std::vector<const Record*> Rank(const Workload& workload, const Sizes& sizes,
                                  std::span<const Record* const> records);

  // "the nearest record is for 4 threads, not 2". Requires a record that Rank returned.
  std::string Difference(const Workload& workload, const Sizes& sizes, const Record& record);

 private:
  struct Origin {
    const Program* workload;
    const Target* target;
  };

  std::optional<Origin> OriginOf(const Record& record);

  Target target_;
  std::map<std::string, std::optional<Program>> workloads_;  // By key.
  std::map<std::string, std::optional<Target>> targets_;
};

}  // namespace whet
