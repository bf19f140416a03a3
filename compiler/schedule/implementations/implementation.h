// The ways to compute a workload. Each rewrites its stages; schedules then apply to the result.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/program.h"
#include "compiler/schedule/hardware.h"
#include "compiler/schedule/pairing.h"
#include "compiler/schedule/placement.h"

namespace whet {

struct Attention;

// Constraints on a stage's schedule that make its conditions fold away. A stage that has them is
// not worth inlining.
struct StageRules {
  // The register tile, with 0 on the axes left free. Empty if all are.
  std::vector<int> pinned;
  // An axis whose Segments each get loops of their own. The stage has no reduction.
  std::optional<int> cut_axis;
  // By axis: the elements that one block of the stages inside it spans. Its cache tiles then hold
  // whole blocks. Empty if there is no such need.
  std::vector<int> periods;
  // The stage is a whole attention, and has loops of its own (streamed_attention.h).
  std::shared_ptr<const Attention> attention;
  std::optional<Pairing> pairing;
};

// Checks a rewrite that is accurate on most data but not on all. Tests at run time find the
// elements of one stage that may be too far off, and those are computed again as the workload wrote
// them. A schedule says nothing about any of this: lowering/guard_nests.h chooses the loops.
struct Guard {
  // The first of the stages that the rewrite put in. The tests read what it reads.
  std::string first;
  // Each reads the one before it or the workload's tensors. They are not in Rewritten::program.
  std::vector<Stage> tests;
  // Recomputes the guarded stage's tensor, and reads constants that need no packing.
  Stage plain;
  int vector_axis;  // Of `plain`.
  // A read of the last test, in terms of plain's axes other than that one.
  Expr fails;
};

struct Rewritten {
  // Has the workload's operands and outputs, and no dead stages.
  Program program;
  // Constant operands that were added, each with the program that computes it from the workload's.
  std::map<std::string, Program> derived;
  std::map<std::string, StageRules> rules;  // By stage.
  std::vector<Bond> bonds;
  std::vector<Guard> guards;  // In the order of the stages.

  StageRules RulesOf(const Stage& stage) const;
  // Adds the last of `stages` as an operand, which prepack computes from the constant `source`.
  Tensor AddConstant(const Tensor& source, std::vector<Stage> stages);
};

// Gives nothing if it does not apply.
using Rewriter = std::optional<Rewritten>(const Program& workload);

struct Implementation {
  const char* name;
  // How many times the rounding error of the direct computation it may have.
  double error_growth;
  Rewriter* rewrite;
  bool widens = false;  // Bytes to i16.
  // If it takes products in pairs: the implementation that is the same but for that.
  const char* unpaired = nullptr;

  // Whether it is worth trying, though it is right on every target. Widening bytes ahead pays only
  // where the dot product would have to widen them in the loop, and pairs only with idle adders.
  bool Suits(const Target& target) const {
    if (unpaired != nullptr && CoreOf(target).adder_ports == 0) return false;
    const DotInstruction* dot = widens ? FindDot(target, Type::kU8, Type::kI8) : nullptr;
    return !widens || (dot != nullptr && dot->emitter == DotInstruction::Emitter::kWidenedPairs);
  }
};

// The first applies to every workload.
std::span<const Implementation> Implementations();

// Null if there is none of that name.
const Implementation* FindImplementation(std::string_view name);

// `hint`, lengthened until no tensor of `program` has that name.
std::string UnusedName(const Program& program, std::string hint);

}  // namespace whet
