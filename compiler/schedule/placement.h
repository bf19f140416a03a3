// Which stages are inlined, and in whose cache tiles the others are computed.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// Two stages that must run in the tiles of one host, or must not. Stages are named, here and below,
// by their position in the program.
struct Bond {
  int producer;
  int consumer;
  bool together;
};

// Which stages read which, and what that allows.
struct StageGraph {
  explicit StageGraph(const Program& program, std::vector<Bond> bonds = {});

  std::vector<std::vector<int>> consumers;
  std::vector<bool> is_output;
  std::vector<bool> can_inline;
  std::vector<Bond> bonds;

  // The host of each stage: the stage, placed on its own, in whose tiles it runs. That may be
  // itself, and is -1 if it is inlined. Fails if the placements are not possible.
  absl::StatusOr<std::vector<int>> Hosts(const std::vector<StageSchedule>& stages) const;

  // Placements alone: each stage inside its consumers' tiles if it can be, and else on its own.
  std::vector<StageSchedule> Fused() const;
};

// Inlined stages stay in the program, unread, so that positions keep their meaning.
Program InlinePlaced(Program program, const std::vector<StageSchedule>& stages);

}  // namespace whet
