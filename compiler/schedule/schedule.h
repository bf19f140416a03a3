// All the choices that turn a workload into code, as plain data.
//
// A stage that is not inlined runs as
//
//   for each cache tile, in `tile_order`            shared among the threads
//     compute the stages placed inside this one
//     for each register tile in it, in `order`
//       for each step of the reduction              accumulators stay in registers
//
// A blocked reduction adds a loop over blocks just inside the loop over the vector axis, so that
// packed weights are read from first byte to last.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Rises whenever a schedule may compile to code of another speed. Older records are stale.
inline constexpr int kGeneratorVersion = 2;

enum class Placement : uint8_t {
  kOwn,     // Computed whole, before its consumers.
  kInside,  // Computed piece by piece, in the cache tiles of a consumer.
  kInline,  // Computed again at each use.
};

struct StageSchedule {
  Placement placement = Placement::kOwn;
  // Counts the stage's axes and then those of its reduction. -1 for scalar code.
  int vector_axis = -1;
  int lanes = 1;
  // Per axis of the stage: the register tile, in vectors along the vector axis and else in
  // elements.
  std::vector<int> registers;
  // Per axis of the stage: the cache tile, in register tiles. 0 takes the whole axis.
  std::vector<int> tile;
  // Permutations of the stage's axes, outermost first.
  std::vector<int> tile_order;
  std::vector<int> order;
  // Steps of the innermost reduction axis in one block. 0 for no blocking.
  int block = 0;
  // Copies of the body in the innermost reduction loop.
  int unroll = 1;
  // How many short reduction axes, counted from the last, are unrolled in full.
  int window = 0;
  // Cache lines of the next panel of weights to fetch in each turn of that loop, at most.
  int prefetch = 0;
  // Copy the operands that are read as vectors, and are not constant, into the order of the loops.
  bool pack = false;

  friend bool operator==(const StageSchedule&, const StageSchedule&) = default;
};

// The backend of generated code for the CPU. Every other one is a vendor's library, or runs on a
// GPU (device.h).
inline constexpr char kGeneratedBackend[] = "llvm";

struct Schedule {
  bool IsGenerated() const { return backend == kGeneratedBackend; }

  std::string backend = kGeneratedBackend;
  std::string implementation = "direct";
  // One for each stage that the implementation leaves after fusing epilogues.
  std::vector<StageSchedule> stages;
  // On a GPU these take the place of stages, as in "cublas dense algorithm=2". A choice that has
  // its default value is left out.
  std::map<std::string, int> choices;

  // One line. Equal schedules, and only those, give equal text.
  std::string ToString() const;

  friend bool operator==(const Schedule&, const Schedule&) = default;
};

// Checks the syntax alone. Space::Check says whether the result suits a workload.
absl::StatusOr<Schedule> ParseSchedule(std::string_view text);

}  // namespace whet
