#include "compiler/schedule/implementation.h"

#include <algorithm>
#include <array>

#include "compiler/schedule/winograd.h"

namespace whet {
namespace {

std::optional<Rewritten> Direct(const Program& workload) {
  return Rewritten{RemoveDeadStages(workload)};
}

constexpr std::array<Implementation, 3> kImplementations = {{
    {"direct", 1, Direct},
    {"winograd2", 4, Winograd2},
    {"winograd4", 32, Winograd4},
}};

}  // namespace

std::span<const Implementation> Implementations() { return kImplementations; }

const Implementation* FindImplementation(std::string_view name) {
  const auto* found = std::ranges::find(kImplementations, name, &Implementation::name);
  return found == kImplementations.end() ? nullptr : found;
}

std::string UnusedName(const Program& program, std::string hint) {
  while (program.FindOperand(hint) != nullptr || program.FindStage(hint) != nullptr) hint += '_';
  return hint;
}

}  // namespace whet
