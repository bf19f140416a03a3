// The shapes that a session has been run with, and the time that each took.
//
// A server may see millions of shapes, and only a few hundred are kept. When a new one finds no
// room, the lightest of its bucket passes its time on, either to the newcomer or to itself, with
// odds in proportion to the two times. So the time that is listed for any set of shapes is right on
// average, and a shape that takes much of the time is almost surely there. This is Ting's unbiased
// space saving.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "compiler/runtime/interface.h"

namespace whet::session {

struct SeenSize {
  std::vector<std::vector<int64_t>> shapes;  // One for each input.
  double seconds = 0;                        // Of all the runs that it stands for.
  double run_seconds = 0;                    // The mean of its own runs.
};

// Any number of threads may use one at once, also in the child of a fork.
class SeenSizes {
 public:
  static constexpr size_t kMostSizes = 256;

  // Never waits: a run that ends while another is being added is left out. Allocates only for the
  // first kMostSizes shapes.
  void Add(std::span<const whet_tensor> inputs, std::chrono::nanoseconds time);

  std::vector<SeenSize> List() const;
  // Multiplies the times so far, so that later runs count for more.
  void Fade(double factor);

 private:
  struct Slot {
    uint64_t hash = 0;
    std::vector<int64_t> shapes;  // Each input's rank and then its sizes.
    double seconds = 0;
    double own_seconds = 0;
    double own_runs = 0;  // 0 if the slot is free.
  };

  std::vector<Slot> slots_ = std::vector<Slot>(kMostSizes);
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

// The share of the time that would have to go to sizes half an octave away or more, to make one
// list like the other. It is 1 if either is empty.
double ShareMoved(std::span<const SeenSize> before, std::span<const SeenSize> after);

}  // namespace whet::session
