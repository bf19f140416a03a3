// The ways to compute a workload. Each rewrites its stages; schedules then apply to the result.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/program.h"

namespace whet {

struct Rewritten {
  // Has the workload's operands and outputs, and no dead stages.
  Program program;
  // Constant operands that were added, each with the program that computes it from the workload's.
  std::map<std::string, Program> derived;
  // By stage: the register tile that makes its conditions fold away, with 0 on the axes left free.
  std::map<std::string, std::vector<int>> pinned;
};

struct Implementation {
  const char* name;
  // How many times the rounding error of the direct computation it may have.
  double error_growth;
  // Nothing if it does not apply.
  std::optional<Rewritten> (*rewrite)(const Program& workload);
};

// The first applies to every workload.
std::span<const Implementation> Implementations();

// Null if there is none of that name.
const Implementation* FindImplementation(std::string_view name);

// `hint`, lengthened until no tensor of `program` has that name.
std::string UnusedName(const Program& program, std::string hint);

}  // namespace whet
